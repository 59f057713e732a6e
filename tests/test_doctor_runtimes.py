"""What doctor says of runtimes, needed libraries, Python's places and Triton's ptxas. The real loaders judge it."""

import struct
import subprocess
import sys
import zipfile

import pytest

from support.doctor import FILL, causes, doctor, findings, host_file, place
from support.programs import PROGRAMS, clean_environment
from support.toolkit import cubin, nvcc, run

# The host files are built for this machine's processor.
pytestmark = pytest.mark.plain

RUNTIME = "libcudart.so.10"  # which no machine here has
DRIVER = PROGRAMS / "driver"
EM_RISCV = 243


def library(path, *flags):
    return host_file(path, flags=["-shared", f"-Wl,-soname,{path.name}", *flags])


def program(path, *flags):
    return host_file(path, flags=flags)


def for_another_machine(path):
    contents = bytearray(path.read_bytes())
    struct.pack_into("<H", contents, 18, EM_RISCV)
    return bytes(contents)


def starts(path, **settings):
    return subprocess.run([path], env=clean_environment() | settings, capture_output=True).returncode == 0


def test_a_static_runtime_newer_than_the_driver(tmp_path):
    app = place(
        nvcc(FILL + "int main() {}", "-arch=sm_90", "-Xlinker=--gc-sections,-s", output="app"), tmp_path / "app"
    )
    for operand in (app, tmp_path):
        (found,) = findings(operand, "--arch", 90, "--driver", "12.9")
        assert found["cause"] == "driver-too-old" and found["file"] == str(app) and "of CUDA 13" in found["text"]
    doctor(app, "--arch", 90, "--driver", "13.0", status=0)


def test_naming_the_drivers_new_functions_is_not_having_a_runtime(tmp_path):
    names = place(b"cuGetExportTable\0cuCtxGetDevice_v2\0cuMemcpy3DBatchAsync_v2_ptsz\0", tmp_path / "names")
    doctor(host_file(tmp_path / "bindings.so", names), "--driver", "12.9", status=0)


def test_the_runtime_of_a_wheel_for_another_processor(tmp_path):
    ops = library(tmp_path / "ops.so", library(tmp_path / "libcudart.so.13"))
    with zipfile.ZipFile(tmp_path / "x.whl", "w") as wheel:
        wheel.writestr("x/ops.so", for_another_machine(ops))
    assert list(causes(findings(tmp_path / "x.whl", "--driver", "12.9"))) == ["driver-too-old"]
    doctor(tmp_path / "x.whl", "--driver", "13.0", status=0)


@pytest.mark.parametrize("sm, old, first", [(121, "12.8", "12.9"), (100, "12.6", "12.8"), (90, "11.7", "11.8")])
def test_a_driver_that_does_not_know_the_chip(sm, old, first):
    (found,) = findings("--arch", sm, "--driver", old)
    assert found["cause"] == "driver-too-old" and f"CUDA {first} or later" in found["advice"]
    doctor("--arch", sm, "--driver", first, status=0)


def test_a_link_to_another_version_is_not_the_runtime(tmp_path):
    versioned = "-Wl,--default-symver"
    right, other = (library(tmp_path / "away" / name, versioned) for name in (RUNTIME, "libcudart.so.13"))
    source = place(b"int main(void); void _start(void) { main(); __builtin_exit(0); }", tmp_path / "start.c")
    run("gcc", "-nostartfiles", source, right, "-o", tmp_path / "app")
    link = tmp_path / "site-packages/lib" / RUNTIME
    ops = library(tmp_path / "site-packages/lib/ops.so", right)
    link.symlink_to(other)
    path = f"{DRIVER}:{link.parent}"
    assert starts(tmp_path / "app", LD_LIBRARY_PATH=str(right.parent))
    assert not starts(tmp_path / "app", LD_LIBRARY_PATH=path)
    for operand in (tmp_path / "app", ops, ops.parent):
        (found,) = findings(operand, LD_LIBRARY_PATH=path)
        assert "really libcudart.so.13" in found["text"] and found["advice"].startswith(f"remove {link}")
    assert list(causes(findings(ops))) == ["missing-runtime"]


@pytest.mark.parametrize("name, cause", [(RUNTIME, "missing-runtime"), ("libops.so", "missing-library")])
def test_each_program_in_a_directory_must_find_its_own_libraries(tmp_path, name, cause):
    needed = library(tmp_path / "lib" / name)
    finds = program(tmp_path / "bin/a", needed, "-Wl,-rpath,$ORIGIN/../lib")
    doctor(tmp_path, status=0)
    lacks = program(tmp_path / "bin/b", needed)
    assert starts(finds) and not starts(lacks) and starts(lacks, LD_LIBRARY_PATH=str(needed.parent))
    for operand in (tmp_path, tmp_path / "bin"):
        (found,) = findings(operand)
        assert (found["cause"], found["file"]) == (cause, str(lacks))
        assert found["advice"] == f"put {needed.parent} in LD_LIBRARY_PATH"
    doctor(tmp_path, status=0, LD_LIBRARY_PATH=f"{DRIVER}:{needed.parent}")


@pytest.mark.parametrize("tags, works", [("disable", True), ("enable", False)])
def test_a_library_in_a_directory_is_judged_as_its_program_loads_it(tmp_path, tags, works):
    runtime = library(tmp_path / "cuda" / RUNTIME)
    middle = library(tmp_path / "lib/libmiddle.so", runtime)
    app = program(tmp_path / "bin/app", middle, f"-Wl,-rpath,{middle.parent}:{runtime.parent},--{tags}-new-dtags")
    assert starts(app) == works
    doctor(tmp_path, status=0 if works else 1)


def test_only_python_or_a_program_loads_a_runtime_for_a_library(tmp_path):
    library(tmp_path / "ops/libops.so", library(tmp_path / "cuda" / RUNTIME))
    assert list(causes(findings(tmp_path))) == ["missing-runtime"]
    place(b"", tmp_path / "__init__.py")
    doctor(tmp_path, status=0)


def test_a_program_that_has_nothing_to_do_with_the_gpu_is_only_noted(tmp_path):
    program(tmp_path / "bin/wish", library(tmp_path / "away/libwindows.so"))
    assert "libwindows.so" in doctor(tmp_path / "bin", status=0)


@pytest.mark.parametrize("kind", ["dangling", "empty", "foreign"])
def test_what_only_has_the_runtimes_name(tmp_path, kind):
    runtime = library(tmp_path / "away" / RUNTIME)
    ops = library(tmp_path / "site-packages/ops/_C.so", runtime)
    false = place(for_another_machine(runtime) if kind == "foreign" else b"", tmp_path / "site-packages/nv" / RUNTIME)
    if kind == "dangling":
        false.unlink()
        false.symlink_to("gone")
    for operand in (ops.parent, tmp_path / "site-packages"):
        (found,) = findings(operand)
        assert found["text"].startswith(f"{RUNTIME} is not found") and "install" in found["advice"]
    app, path = program(tmp_path / "app", runtime), f"{DRIVER}:{false.parent}:{runtime.parent}"
    assert starts(app, LD_LIBRARY_PATH=path) == (kind != "empty")
    doctor(app, status=int(kind == "empty"), LD_LIBRARY_PATH=path)


def test_a_preload_or_a_path_with_semicolons_supplies_a_library(tmp_path):
    runtime = library(tmp_path / "lib" / RUNTIME)
    app = program(tmp_path / "app", runtime)
    renamed = place(runtime, tmp_path / "renamed.so")
    for settings in ({"LD_PRELOAD": str(renamed)}, {"LD_LIBRARY_PATH": f"{DRIVER};{runtime.parent}"}):
        assert starts(app, **settings)
        doctor(app, status=0, **settings)


def unfit_package(directory):
    return place(cubin(FILL, "sm_90"), directory / "ops/fill.cubin")


@pytest.mark.parametrize(
    "site, status",
    [
        ("usr/local/lib/python3.12/dist-packages", 1),
        ("usr/lib/python3/dist-packages", 1),
        ("usr/lib64/python3.12/site-packages", 1),
        ("home/.local/lib/python3.12/site-packages", 1),
        ("on-path", 1),
        ("usr/local/lib/python3.10/dist-packages", 0),
    ],
)
def test_an_interpreter_stands_for_all_its_places(tmp_path, site, status):
    (tmp_path / "python").symlink_to(program(tmp_path / "usr/bin/python3.12"))
    unfit_package(tmp_path / site)
    settings = {
        "HOME": tmp_path / "home",
        "PYTHONPATH": tmp_path / "on-path",
        "PYTHONUSERBASE": "",
        "PYTHONNOUSERSITE": "",
    }
    assert "not searched: what a script adds" in doctor(tmp_path / "python", status=status, **settings)


@pytest.mark.parametrize("included", ["true", "false"])
def test_an_environment_that_lets_in_the_systems_packages(tmp_path, included):
    unfit_package(tmp_path / "usr/local/lib/python3.12/dist-packages")
    python = tmp_path / "env/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(program(tmp_path / "usr/bin/python3.12"))
    settings = f"home = {tmp_path}/usr/bin\ninclude-system-site-packages = {included}\nversion = 3.12.3\n"
    place(settings.encode(), tmp_path / "env/pyvenv.cfg")
    for operand in (python, tmp_path / "env"):
        doctor(operand, status=int(included == "true"), HOME=tmp_path, PYTHONPATH="")


def test_editable_installs_are_followed_or_told(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "src/env")
    (site,) = tmp_path.glob("src/env/lib/python*/site-packages")
    place(b"", tmp_path / "src/older/pyvenv.cfg")
    unfit_package(tmp_path / "src/older")
    place(f"# a comment\n{tmp_path}/src\n".encode(), site / "ops.pth")
    place(b"import ops_loader\n", site / "other.pth")
    text = doctor(tmp_path / "src/env", status=0)
    assert "older: it is another Python environment" in text and "other.pth: what its code" in text
    unfit = unfit_package(tmp_path / "src")
    for operand in (tmp_path / "src/env", tmp_path / "src/env/bin/python"):
        assert causes(findings(operand, PYTHONPATH="")) == {"no-code": ["fill"]}
    place(b"import __editable___ops_finder; __editable___ops_finder.install()", site / "ops.pth")
    place(f"MAPPING: dict[str, str] = {{'ops': '{unfit.parent}'}}\n".encode(), site / "__editable___ops_finder.py")
    assert causes(findings(tmp_path / "src/env")) == {"no-code": ["fill"]}


def ptxas(path, release):
    place(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V'\n".encode(), path).chmod(0o755)
    return path


@pytest.mark.parametrize(
    "bundled, variables, blamed",
    [
        (["12.8", "13.0"], {"TRITON_PTXAS_PATH": "old"}, None),
        (["13.0"], {"TRITON_PTXAS_BLACKWELL_PATH": "old"}, None),
        (["13.0"], {"TRITON_PTXAS_PATH": "old", "TRITON_PTXAS_BLACKWELL_PATH": "new"}, "old"),
        (["13.0", "13.0"], {"TRITON_PTXAS_BLACKWELL_PATH": "old"}, "old"),
        (["12.8"], {"TRITON_PTXAS_PATH": ""}, "ptxas"),
        (["12.8"], {"TRITON_PTXAS_PATH": "absent"}, "ptxas"),
        (["13.0", "12.8"], {"TRITON_PTXAS_BLACKWELL_PATH": "absent"}, "ptxas-blackwell"),
        ([], {"TRITON_PTXAS_PATH": "old"}, "old"),
        ([], {"TRITON_PTXAS_PATH": "old", "TRITON_PTXAS_BLACKWELL_PATH": "new"}, None),
    ],
)
def test_the_ptxas_that_triton_would_take_is_the_one_judged(tmp_path, bundled, variables, blamed):
    ptxas(tmp_path / "old", "12.8")
    ptxas(tmp_path / "new", "13.0")
    (tmp_path / "triton").mkdir()
    for name, release in zip(["ptxas", "ptxas-blackwell"], bundled, strict=False):
        ptxas(tmp_path / "triton/bin" / name, release)
    settings = {variable: name and tmp_path / name for variable, name in variables.items()}
    found = findings(tmp_path / "triton", status=int(bool(blamed)), **settings)
    assert [finding["file"].rpartition("/")[2] for finding in found] == ([blamed] if blamed else [])

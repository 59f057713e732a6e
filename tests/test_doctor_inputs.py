"""What doctor takes: libraries, programs, packages, environments, wheels and Triton's cache."""

import json
import random
import struct
import zipfile

import pytest

from support.doctor import FILL, NARROW, causes, doctor, findings, host_file, place
from support.programs import PROGRAMS, cubinshim
from support.toolkit import cubin, fatbin, ptx

# The host files are built for this machine's processor.
pytestmark = pytest.mark.plain

MANY = "".join(f"__global__ void op{i}(int *p) {{ *p = 1; }}" for i in range(20))
TEMPLATE = "template <int N> __global__ void tile(int *p) { *p = N; }" + "".join(
    f"template __global__ void tile<{n}>(int *);" for n in range(3)
)
LOST = {"no-code": ["narrow"]}


def good():
    return fatbin(FILL, ["sm_120"])


def bad():
    return fatbin(NARROW, ["sm_120a"])


def test_one_working_module_does_not_excuse_the_others(tmp_path):
    library = host_file(tmp_path / "ops.so", good(), bad(), cubin(TEMPLATE + MANY, "sm_90"))
    first, second = findings(library)
    assert causes([first]) == LOST and len(second["kernels"]) == 23 and second["modules"] == [f"{library}#3"]
    text = doctor(library)
    assert "23 kernels cannot run" in text and "more kernels; --json lists them all" in text
    assert text.endswith("2 problems found.\n")
    assert "> and 2 more of that name" in doctor(cubin(TEMPLATE, "sm_90"))


@pytest.mark.parametrize(
    "name, modules, status",
    [
        ("ops.so", [(FILL, "sm_120"), (FILL, "sm_90a")], 0),
        ("ops.so", [(FILL, "sm_120"), (FILL.replace("fill", "fill_sm90"), "sm_90a")], 0),
        ("ops.so", [(FILL.replace("fill", "fill_sm90"), "sm_90a")], 1),
        ("ops.so", [(FILL, "sm_120"), (FILL.replace("fill", "fill_sm120"), "sm_120a")], 1),
        ("ops.so", [(FILL, "sm_120"), (NARROW, "sm_100a")], 1),
        ("libcustom.so", [(FILL, "sm_120"), (NARROW, "sm_100a")], 1),
        ("libtorch_cuda.so", [(FILL, "sm_120"), (NARROW, "sm_100a")], 0),
        ("libtorch_cuda.so", [(FILL, "sm_120"), (NARROW, "sm_120a")], 1),
        ("libcublasLt.so.13", [(FILL, "sm_120"), (NARROW, "sm_120a")], 0),
        ("libcublasLt.so.13", [(NARROW, "sm_120a")], 1),
    ],
)
def test_code_for_other_chips_is_always_told_and_a_problem_unless_it_is_an_alternative(tmp_path, name, modules, status):
    library = host_file(tmp_path / name, *(cubin(*module) for module in modules))
    assert "1 kernel cannot run on sm_121" in doctor(library, status=status)


def test_a_kernel_of_the_same_name_is_not_taken_for_a_copy(tmp_path):
    other = FILL.replace("float *p", "float *p, int n")
    for modules in [(good(), fatbin(FILL, ["sm_90"])), (cubin(FILL), cubin(other, "sm_90"))]:
        assert causes(findings(host_file(tmp_path / "ops.so", *modules))) == {"no-code": ["fill"]}


@pytest.mark.parametrize(
    "fitting, foreign, status",
    [
        ("softmax.cubin", "attention.cubin", 1),
        ("gemm_128.cubin", "gemm_90.cubin", 1),
        ("gemm.sm_121.cubin", "gemm.sm_90a.cubin", 0),
        ("sm121/gemm.cubin", "sm90/gemm.cubin", 0),
        ("0123456789abcdef.cubin", "fedcba9876543210.cubin", 0),
    ],
)
def test_files_are_copies_if_their_names_differ_only_in_the_chip(tmp_path, fitting, foreign, status):
    place(cubin(FILL), tmp_path / "for-121" / fitting)
    place(cubin(FILL, "sm_90a"), tmp_path / "for-121" / foreign)
    for ending in ("", "/"):
        assert "1 kernel cannot run on sm_121" in doctor(f"{tmp_path}/for-121{ending}", status=status)


def test_vllm_is_known_by_its_package_however_the_path_is_spelled(tmp_path):
    library = host_file(tmp_path / "ops.so", good(), cubin(NARROW, "sm_100a"))
    packages = tmp_path / "vllm/.venv/lib/python3.12/site-packages"
    for name, status in [("vllm", 0), ("other", 1)]:
        members = {f"{name}/__init__.py": b"", f"{name}/attention/_C.abi3.so": library.read_bytes()}
        for member, contents in members.items():
            place(contents, packages / member)
        doctor(packages / name, status=status)
        doctor(".", cwd=packages / name / "attention", status=status)
        doctor(write_wheel(place(b"", tmp_path / f"{name}/vllm/x.whl"), members).parent, status=status)


@pytest.mark.parametrize("code", ["sm_90", "compute_90a"])
def test_variables_need_code_for_the_device_too(tmp_path, code):
    source = '__device__ float table[4]; __constant__ int limit; __device__ const char *word = "text";'
    (found,) = findings(host_file(tmp_path / "ops.so", good(), fatbin(source, [code])), "--driver", "13.0")
    assert found["cause"] == "no-code-for-variables" and "code=sm_121" in found["advice"]
    assert set(found["text"].split("variables: ")[1].split(", ")) == {"table", "limit", "word"}


def test_the_variables_of_nvidias_headers_are_not_missed(tmp_path):
    doctor(host_file(tmp_path / "ops.so", good(), fatbin("#include <cuda/std/utility>", ["sm_90"])), status=0)


def test_files_that_are_cut_short_or_unwritten_are_damaged(tmp_path):
    library, module = host_file(tmp_path / "ops.so", good()).read_bytes(), cubin(FILL).read_bytes()
    files = {
        "cut.so": library[: len(library) // 3],
        "empty.so": b"",
        "zeros.so.1": bytes(len(library)),
        "empty.cubin": b"",
        "empty.ptx": b"",
        "zeros.cubin": bytes(len(module)),
        "half.cubin": module[:1000].ljust(len(module), b"\0"),
        "cut.fatbin": good().read_bytes()[:-50],
    }
    for name, contents in files.items():
        directory = place(contents, tmp_path / name / name).parent
        assert list(causes(findings(directory, "--driver", "13.0"))) == ["damaged"], name
    place(library[:-100], tmp_path / "sound/without-sections.so")
    place(b"INPUT(libops.so.1)", tmp_path / "sound/script.so")
    place(b"packed in its own way", tmp_path / "sound/packed.cubin")
    place(b"", tmp_path / "sound/libcuda.so.580.95")
    assert "libcuda.so.580.95: the file is empty" in doctor(tmp_path / "sound", status=0)


def test_the_empty_kernel_of_cub_counts_neither_way(tmp_path):
    source = """namespace cub { template <class T> __global__ void EmptyKernel() {} }
    template __global__ void cub::EmptyKernel<void>();"""
    assert "EmptyKernel" not in doctor(host_file(tmp_path / "ops.so", good(), cubin(source, "sm_90")), status=0)
    doctor(host_file(tmp_path / "libcublas.so.13", bad(), cubin(source)), status=1)


def test_a_framework_that_was_built_for_older_chips_is_not_excused(tmp_path):
    library = host_file(tmp_path / "libtorch_cuda.so", cubin(NARROW, "sm_121a"), fatbin(FILL, ["sm_80", "sm_90"]))
    assert causes(findings(library)) == {"no-code": ["fill"]}


def test_libraries_are_found_where_the_loader_finds_them(tmp_path):
    for directory, image in [("own", bad()), ("other", good())]:
        host_file(tmp_path / directory / "libops.so", image)
    host_file(tmp_path / "own/libmiddle.so", flags=["-shared", f"-L{tmp_path}/own", "-lops"])

    def program(name, tags):
        flags = [f"-L{tmp_path}/own", f"-Wl,-rpath-link,{tmp_path}/own,-rpath,$ORIGIN/../own,--{tags}-new-dtags"]
        return host_file(tmp_path / "bin" / name, flags=[*flags, "-lmiddle"])

    elsewhere = {"LD_LIBRARY_PATH": f"{PROGRAMS / 'driver'}:{tmp_path}/other"}
    (tmp_path / "link").symlink_to(program("with-rpath", "disable"))
    assert causes(findings(tmp_path / "link", **elsewhere)) == LOST
    # A RUNPATH does not serve the libraries of a library.
    (missing,) = findings(program("with-runpath", "enable"))
    assert missing["cause"] == "missing-library" and missing["text"].startswith("libops.so is not found")
    assert "other/libops.so: code for sm_121" in doctor(tmp_path / "bin/with-runpath", status=0, **elsewhere)


def needing_runtime(path, scratch, major=10):
    runtime = host_file(scratch / f"libcudart.so.{major}", flags=["-shared", f"-Wl,-soname,libcudart.so.{major}"])
    return host_file(path, good(), flags=["-shared", runtime]), runtime


def test_a_missing_runtime_of_another_cuda_version(tmp_path):
    packages = tmp_path / "env/lib/python3.12/site-packages"
    library, runtime = needing_runtime(packages / "ops/_C.so", tmp_path / "away")
    host_file(packages / "nvidia/lib/libcudart.so.13")
    for operand in (library, library.parent, tmp_path / "env"):
        (found,) = findings(operand)
        assert found["cause"] == "missing-runtime" and "libcudart.so.13, of another CUDA version" in found["text"]
    doctor(library, status=0, LD_LIBRARY_PATH=f"{PROGRAMS / 'driver'}:{runtime.parent}")
    place(runtime, packages / "nvidia/lib" / runtime.name)
    doctor(library, status=0)


def test_a_runtime_newer_than_the_driver(tmp_path):
    needing_runtime(tmp_path / "ops.so", tmp_path, 13)
    assert list(causes(findings(tmp_path, "--driver", "12.8"))) == ["driver-too-old"]


def test_an_environment_is_searched_package_by_package(tmp_path):
    packages = tmp_path / "env/lib/python3.12/site-packages"
    host_file(packages / "fine/.libs/ops.so", good())
    place(cubin(FILL.replace("fill", "fill_sm90"), "sm_90a"), packages / "hopper/deep/down/kernel.bin")
    place(b"print()", packages / "fine/__init__.py")
    place(b"packed", packages / "fine/own.cubin")
    (packages / "outside").symlink_to(tmp_path)
    (tmp_path / "env/lib64").symlink_to("lib")
    python = host_file(tmp_path / "env/bin/python3", flags=[])
    for operand in (tmp_path / "env", python):
        assert causes(findings(operand)) == {"no-code": ["fill_sm90"]}
    assert causes(findings(".", cwd=packages)) == {"no-code": ["fill_sm90"]}
    text = doctor(tmp_path / "env")
    assert text.count("ops.so: code for sm_121") == 1 and "1 file of other kinds" in text
    assert "outside: it is a link" in text and "own.cubin: not a cubin" in text and "lib64" not in text


def test_what_was_not_searched_is_not_called_empty(tmp_path):
    library = host_file(tmp_path / "pkg/ops.so")
    assert "cannot be seen" in doctor(library, status=0)
    assert "were not searched" in cubinshim("inspect", library.parent, status=2).stderr


def write_wheel(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("wide", [False, True])
def test_a_wheel_is_read_and_nothing_is_written(tmp_path, monkeypatch, method, wide):
    if wide:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    library = host_file(tmp_path / "ops.so", good(), bad()).read_bytes()
    (tmp_path / "here").mkdir()
    wheel = write_wheel(tmp_path / "here/x.whl", {"x/__init__.py": "", "../escaped.so": library}, method)
    before = set(tmp_path.rglob("*"))
    (found,) = findings(wheel, cwd=wheel.parent)
    assert causes([found]) == LOST and found["file"] == "../escaped.so" and set(tmp_path.rglob("*")) == before
    assert causes(findings(wheel.parent)) == LOST


def test_a_wheel_for_another_cuda_is_a_problem_unless_it_brings_that(tmp_path):
    library, _ = needing_runtime(tmp_path / "ops.so", tmp_path / "away")
    machine = {"LD_LIBRARY_PATH": host_file(tmp_path / "cuda/libcudart.so.13").parent}
    members = {"x/ops.so": library.read_bytes()}
    assert list(causes(findings(write_wheel(tmp_path / "x.whl", members), **machine))) == ["missing-runtime"]
    members["x-1.dist-info/METADATA"] = "Name: x\nRequires-Dist: nvidia-cuda-runtime-cu10\n"
    assert "requirements may bring" in doctor(write_wheel(tmp_path / "x.whl", members), status=0, **machine)


def test_a_damaged_wheel_is_never_passed_in_silence(tmp_path):
    whole = write_wheel(tmp_path / "x.whl", {"x/kernel.fatbin": bad().read_bytes()}).read_bytes()
    assert "cut short" in cubinshim("doctor", place(whole[:-9], tmp_path / "x.whl"), status=2).stderr
    for at in random.Random(1).sample(range(4, len(whole)), 20):
        wheel = place(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :], tmp_path / "x.whl")
        done = cubinshim("doctor", wheel, "--arch", 121, status=None)
        assert done.returncode in (1, 2) or (done.returncode == 0 and "not searched" in done.stdout), at


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("at", [45, 900])
def test_a_member_that_fails_its_checksum_is_damaged(tmp_path, method, at):
    library = host_file(tmp_path / "ops.so", good()).read_bytes()
    wheel = bytearray(write_wheel(tmp_path / "x.whl", {"x/ops.so": library}, method).read_bytes())
    wheel[at] ^= 0xFF
    assert list(causes(findings(place(bytes(wheel), tmp_path / "x.whl")))) == ["damaged"]


def test_tritons_cache(tmp_path):
    def entry(name, arch, shared):
        source = FILL.replace("fill", name)
        place(cubin(source, arch), tmp_path / name / f"{name}.cubin")
        place(ptx(FILL).read_bytes().replace(b"ret;", b"never loaded;"), tmp_path / name / f"{name}.ptx")
        (tmp_path / name / f"{name}.json").write_text(json.dumps({"shared": shared, "num_warps": 4}))

    entry("fits", "sm_121a", 101376)
    entry("elsewhere", "sm_90a", 200000)
    assert "Triton compiles anew" in doctor(tmp_path, status=0)
    entry("over", "sm_121a", 101377)
    assert causes(findings(tmp_path)) == {"triton-shared-memory": ["over"]}
    place(b'{"shared": 0}', tmp_path / "a twin/over.json")
    (tmp_path / "a twin/over.cubin").hardlink_to(tmp_path / "over/over.cubin")
    assert causes(findings(tmp_path)) == {"triton-shared-memory": ["over"]}
    (foreign,) = findings(tmp_path / "elsewhere")
    assert "run the program with Triton on an sm_121" in foreign["advice"] and "gencode" not in foreign["advice"]
    (emptied,) = findings(place(b"", tmp_path / "fits/fits.cubin").parent)
    assert emptied["cause"] == "damaged" and "delete the directory" in emptied["advice"]


def triton_entry(directory, sign="fill.ttgir"):
    """Its PTX is too new for the driver, which does no harm: Triton loads the cubin."""
    place(ptx(FILL).read_bytes().replace(b".version 9.0", b".version 9.9"), directory / "fill.ptx")
    place(cubin(FILL, "sm_121a"), directory / "fill.cubin")
    place(b"{}", directory / sign)
    return place(json.dumps({"shared": 0, "num_warps": 4}).encode(), directory / "fill.json")


@pytest.mark.parametrize("sign", ["fill.ttgir", "__grp__fill.json"])
def test_a_triton_entry_with_a_file_cut_or_missing(tmp_path, sign):
    metadata = triton_entry(tmp_path, sign)
    metadata.write_text(metadata.read_text()[:-5])
    (found,) = findings(tmp_path, "--driver", "13.0")
    assert found["cause"] == "damaged" and ".json" in found["text"] and "delete the directory" in found["advice"]
    metadata.unlink()
    assert "its .json is missing" in doctor(tmp_path, "--driver", "13.0", status=0)
    (tmp_path / "fill.cubin").unlink()
    doctor(tmp_path, "--driver", "13.0", status=0)


def test_a_triton_entry_in_a_store_of_links(tmp_path):
    entry = triton_entry(tmp_path / "snapshots").parent
    for number, path in enumerate(list(entry.iterdir())):
        blob = place(path, tmp_path / "blobs" / str(number))
        path.unlink()
        path.symlink_to(blob)
    assert "is there for 1 kernel" in doctor(tmp_path, "--driver", "13.0", status=0)


@pytest.mark.parametrize("kept", [0, 3, 100])
def test_a_cut_wheel_in_a_directory_is_damaged(tmp_path, kept):
    with zipfile.ZipFile(wheel := tmp_path / "ops.whl", "w") as archive:
        archive.write(good(), "ops/kernels.fatbin")
    doctor(tmp_path, status=0)
    wheel.write_bytes(wheel.read_bytes()[:kept])
    assert [(found["cause"], found["file"]) for found in findings(tmp_path)] == [("damaged", str(wheel))]


@pytest.mark.parametrize(
    "old, new, are_copies",
    [
        ("hdim80.sm_80.cubin", "hdim80.sm_121.cubin", True),
        ("sm_80/flash_sm80.cubin", "sm_121/flash_sm80.cubin", True),
        ("gemm.80.cubin", "gemm.121.cubin", True),
        ("hdim80.sm_80.cubin", "hdim121.sm_121.cubin", False),
        ("trsm_32.sm_80.cubin", "trsm_64.sm_121.cubin", False),
    ],
)
def test_copies_are_known_by_paths_that_differ_only_in_the_chip(tmp_path, old, new, are_copies):
    place(cubin(FILL, "sm_80"), tmp_path / old)
    place(cubin(FILL), tmp_path / new)
    doctor(tmp_path, status=0 if are_copies else 1)


@pytest.mark.parametrize(
    "library, kernel, built, device",
    [
        ("libcheckpoint.so", "save", "sm_80", 121),
        ("libcublas_helpers.so", "scale", "sm_80", 121),
        ("ops.so", "trsm_96", "sm_90", 121),
        ("ops.so", "gemm_sm120", "sm_121a", 120),
    ],
)
def test_a_name_that_only_looks_like_an_excuse(tmp_path, library, kernel, built, device):
    path = host_file(tmp_path / library, good(), fatbin(FILL.replace("fill", kernel), [built]))
    assert causes(findings(path, "--arch", device, "--driver", "13.0")) == {"no-code": [kernel]}


def test_bare_cubins_in_a_host_file_are_listed_and_extracted(tmp_path):
    cubins = [cubin(FILL, "sm_90"), cubin(NARROW, "sm_120a")]
    library = host_file(tmp_path / "ops.so", cubins[0], good(), cubins[1])
    listed = json.loads(cubinshim("inspect", library, "--json").stdout)["cubins"]
    assert [(one["source"][-2:], one["arch"]) for one in listed] == [
        ("#1", "sm_120"),
        ("#2", "sm_90"),
        ("#3", "sm_120a"),
    ]
    cubinshim("extract", library, "-o", tmp_path / "out")
    assert {path.read_bytes() for path in cubins} < {path.read_bytes() for path in (tmp_path / "out").iterdir()}


def test_a_whole_cubin_that_our_reader_refuses_is_not_called_damaged(tmp_path):
    odd = bytearray(cubin(FILL).read_bytes())
    (table,), (index,) = struct.unpack_from("<Q", odd, 0x28), struct.unpack_from("<H", odd, 0x3E)
    struct.pack_into("<Q", odd, table + index * 64 + 0x30, 3)  # an alignment that is no power of two
    library = host_file(tmp_path / "ops.so", place(bytes(odd), tmp_path / "odd.cubin"))
    assert "not checked: 1 module" in doctor(library, "--driver", "13.0", status=0)
    assert "its code cannot run on sm_90" in doctor(library, "--arch", 90)
    assert list(causes(findings(place(bytes(odd[:-200]), tmp_path / "cut.cubin"), "--driver", "13.0"))) == ["damaged"]


def test_tile_ir_is_called_by_its_name(tmp_path):
    bytecode = b"\x7fTileIR\0" + bytes(8)
    entry = struct.pack("<HHIQIIHHIIIQQQ", 0x80, 0x101, 64, len(bytecode), 0, 0, 1, 13, 80, 0, 0, 0x11, 0, 0) + bytecode
    image = place(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry, tmp_path / "tile.fatbin")
    assert "sm_80 Tile IR, version 13.1" in cubinshim("inspect", image, "--arch", 121).stdout
    assert "Tile IR" in cubinshim("inspect", image, "-f", "bump", status=1).stderr
    assert "1 module of Tile IR" in doctor(image, "--driver", "13.2", status=0)
    cubinshim("extract", image, "-o", tmp_path / "out")
    (saved,) = (tmp_path / "out").iterdir()
    assert saved.read_bytes() == bytecode and "Tile IR" in cubinshim("inspect", saved, status=2).stderr
    assert "Tile IR" in doctor(saved, status=0)

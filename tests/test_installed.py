"""How an installed command finds its shim and NVIDIA's tools, and the shim a wheel's libelf.

scripts/try_installs.sh tries the packages themselves.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.elf import Elf
from support.kernels import kernel, module
from support.programs import BUILD, SHIM, cubinshim, execute
from support.toolkit import cubin

pytestmark = pytest.mark.plain

IN_VENV = "lib/python3.12/site-packages/nvidia/cu13/bin"


def install(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, path))


def test_the_shims_path():
    assert cubinshim("--shim-path").stdout == f"{SHIM.resolve()}\n"


def test_a_path_that_the_loader_would_misread(tmp_path):
    for name in ("my env", "$LIB"):
        install(tmp_path / name / "libexec/cubinshim/libcubinshim.so", SHIM)
        install(tmp_path / name / "bin/cubinshim", BUILD / "cubinshim")
    assert "split at spaces" in execute(tmp_path / "my env/bin/cubinshim", "--shim-path").stderr
    done = execute(tmp_path / "$LIB/bin/cubinshim", "run", "--", "true")
    assert done.returncode == 2 and "for a variable" in done.stderr


def test_a_command_without_its_shim_prints_no_path(tmp_path):
    done = execute(install(tmp_path / "bin/cubinshim", BUILD / "cubinshim"), "--shim-path")
    assert (done.returncode, done.stdout) == (2, "") and "install it again" in done.stderr


def test_a_link_to_a_wheels_command_finds_the_shim(tmp_path):
    shim = install(tmp_path / "venv/libexec/cubinshim/libcubinshim.so", SHIM)
    (tmp_path / "link").symlink_to(install(tmp_path / "venv/bin/cubinshim", BUILD / "cubinshim"))
    assert execute(tmp_path / "link", "--shim-path").stdout == f"{shim}\n"


@pytest.mark.parametrize(
    "places",
    [
        [f"own [1]/{IN_VENV}", f"other/{IN_VENV}"],
        ["own [1]/lib64/python3.9/site-packages/nvidia/cu13/bin"],
        ["own [1]/lib/python3.12/dist-packages/nvidia/cu13/bin"],
        ["own [1]/nvidia/cu13/bin"],
        [f"other/{IN_VENV}"],
        ["home/bin", f"own [1]/{IN_VENV}"],
        ["other/bin", "home/bin", f"own [1]/{IN_VENV}"],
    ],
    ids=lambda places: places[0],
)
def test_the_first_of_these_places_gives_nvcc(tmp_path, places):
    command = install(tmp_path / "own [1]/bin/cubinshim", BUILD / "cubinshim")
    (tmp_path / "other/bin").mkdir(parents=True)
    for place in places:
        nvcc = tmp_path / place / "nvcc"
        nvcc.parent.mkdir(parents=True, exist_ok=True)
        nvcc.write_text(f'#!/bin/sh\necho "$0" >>{tmp_path}/ran\nexit 1\n')
        nvcc.chmod(0o755)
    (tmp_path / "edit.cu").write_text(kernel("longer"))
    variables = {"PATH": tmp_path / "other/bin", "CUDA_HOME": tmp_path / "home"}
    execute(command, "build", "edit.cu", "--against", cubin(module()), "-o", "out", env=variables, cwd=tmp_path)
    assert set((tmp_path / "ran").read_text().splitlines()) == {str(tmp_path / places[0] / "nvcc")}


@pytest.mark.parametrize("preloaded", ["wheel/libcubinshim.so", "link.so"])
def test_the_shim_opens_the_libelf_beside_it_at_first_need(bench, tmp_path, preloaded):
    system = subprocess.check_output(["cc", "-print-file-name=libelf.so.1"], text=True).strip()
    bundled = install(tmp_path / "wheel/libelf-cubinshim.so.1", system)
    (tmp_path / "link.so").symlink_to(install(tmp_path / "wheel/libcubinshim.so", SHIM))
    edit = bench.patch(cubin(kernel("longer")))

    def libelfs(client):
        lines = Path(f"/proc/{client.process.pid}/maps").read_text().splitlines()
        return {line.split(maxsplit=5)[-1] for line in lines if "/libelf" in line}

    assert libelfs(bench.start(LD_PRELOAD=f"./{preloaded}", dir=None)) == set()
    client = bench.start(LD_PRELOAD=f"./{preloaded}")
    client.do("load", path=cubin(module()))
    assert libelfs(client) == {str(bundled)}
    assert Elf(bench.image()).by_name[".text.work"].size == Elf(edit).by_name[".text.work"].size

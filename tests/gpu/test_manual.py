"""The tutorial and the recipes work as they are written. Those for PyTorch and Triton are in frameworks/."""

import re
import shutil

import pytest
from manual import blocks, follow, follow_at_home, profile_line, recipe

from support.programs import BUILD
from support.toolkit import ROOT, libraries, nvcc

APP, EDITED = ((ROOT / "examples" / name).read_text() for name in ("app.cu", "edited.cu"))
NEXT_RELEASE = APP.replace("* factor;", "* factor * factor;")
BEFORE, AFTER = "0 2 4 6\n", "1000 1002 1004 1006\n"
each_form = pytest.mark.parametrize("native", [False, True], ids=["ptx", "cubin"])

ROWS_OF_ENTRIES = r"""
#include <cstdio>
#include <cusparse.h>
int main() {
    int starts[] = {0, 1, 3, 4}, rows[4], *device;
    cusparseHandle_t handle;
    if (cudaMalloc(&device, sizeof starts + sizeof rows) || cudaMemcpy(device, starts, sizeof starts, cudaMemcpyHostToDevice) ||
        cusparseCreate(&handle) || cusparseXcsr2coo(handle, device, 4, 3, device + 4, CUSPARSE_INDEX_BASE_ZERO) ||
        cudaMemcpy(rows, device + 4, sizeof rows, cudaMemcpyDeviceToHost)) return 1;
    printf("%d %d %d %d\n", rows[0], rows[1], rows[2], rows[3]);
}
"""


def install_app(gpu, source, *flags, native=False):
    shutil.copy(nvcc(source, *flags, *[f"-arch={gpu.arch}"] * native, output="app"), gpu.directory)


def test_the_tutorial(gpu):
    shutil.copytree(ROOT / "examples", gpu.directory, dirs_exist_ok=True)
    gpu.patches.rmdir()
    promised, said = [], ""
    for language, text in blocks("tutorial.md"):
        if language == "sh":
            said += follow(gpu, text) + gpu.log
        else:
            assert gpu.output == text
            promised.append(text)
    assert promised == [BEFORE, AFTER]
    assert re.search(r"profile: 100\.0% .* 200 launches .*scale", said)
    assert re.search(r"edited\.cubin: \S*scale\S* replaced", said)
    assert re.search(r"^\s*\+.*FFMA.* 1000", said, re.M) and "they differ" in said
    assert "95% interval" in gpu.output


@each_form
def test_an_nvcc_program(gpu, native):
    (commands,) = recipe("An nvcc program whose source you have")
    install_app(gpu, APP, "-O3", "--use_fast_math", native=native)
    (gpu.directory / "include").mkdir()
    (gpu.directory / "include/offset.h").write_text("#define OFFSET 1000\n")
    (gpu.directory / "app.cu").write_text(APP)
    (gpu.directory / "copy.cu").write_text('#include "offset.h"\n' + APP.replace("* factor;", "* factor + OFFSET;"))
    assert follow(gpu, commands).startswith(BEFORE) and gpu.output.endswith(AFTER)


def test_a_vendor_library(gpu):
    look, extract, replace = recipe("A vendor library")
    cusparse = libraries()["libcusparse"]
    install_app(
        gpu, ROWS_OF_ENTRIES, f"-I{cusparse.parents[1]}/include", f"-Xlinker={cusparse},-rpath,{cusparse.parent}"
    )
    assert follow(gpu, look) == "0 1 1 2\n"
    found = profile_line(gpu.log, "CsrToCoo")
    follow(gpu, extract, name=found["name"], library=found["from"])
    mine = gpu.directory / "mine.ptx"
    mine.write_text(re.sub(r"(st\.global\.\w+\s+\[.*\]), %r\d+;", r"\1, 77;", mine.read_text()))
    assert follow(gpu, replace, name=found["name"]).endswith("77 77 77 77\n")


@each_form
def test_a_machine_in_the_field(gpu, native, tmp_path_factory):
    collect, at_home, apply = recipe("A machine in the field")
    field, home = gpu.directory, tmp_path_factory.mktemp("home")
    (field / "bin").mkdir()
    (field / "bin/bash").symlink_to(shutil.which("bash"))  # the only other program there
    install_app(gpu, APP, native=native)
    assert follow(gpu, collect, path=BUILD) == BEFORE
    assert gpu.arch in (field / "doctor.txt").read_text()

    shutil.copytree(field / "dump", home / "dump")
    for events in field.glob("events.*"):
        shutil.copy(events, home)
    (home / "edited.cu").write_text(EDITED)
    follow_at_home(home, at_home)

    shutil.copytree(home / "patches", gpu.patches, dirs_exist_ok=True)
    assert follow(gpu, apply, path=BUILD).endswith(AFTER)


def build_the_patch(gpu, native):
    install_app(gpu, APP, native=native)
    (gpu.directory / "edited.cu").write_text(EDITED)
    follow(gpu, "cubinshim run --dump dump -- ./app; cubinshim build edited.cu --against dump -o patches/edited.cubin")


def test_in_your_ci(gpu):
    check, _ = recipe("In your CI")
    build_the_patch(gpu, native=True)
    follow_at_home(gpu.directory, check, arch=gpu.arch)
    install_app(gpu, NEXT_RELEASE, native=True)
    assert "edited.cubin" in follow_at_home(gpu.directory, check, status=1, arch=gpu.arch)


def test_in_your_ci_with_a_program_that_runs_from_ptx(gpu):
    check, check_a_dump = recipe("In your CI")
    build_the_patch(gpu, native=False)
    assert "from PTX" in follow_at_home(gpu.directory, check, status=1, arch=gpu.arch)
    follow(gpu, check_a_dump)
    shutil.rmtree(gpu.directory / "fresh")
    install_app(gpu, NEXT_RELEASE)
    assert "edited.cubin" in follow(gpu, check_a_dump, status=1) + gpu.log

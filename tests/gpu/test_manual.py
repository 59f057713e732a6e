"""The tutorial and the recipes work as they are written. Those for PyTorch and Triton are in frameworks/."""

import json
import re
import shutil

import pytest
from manual import Step, follow, follow_at_home, profile_line, recipe, steps
from submitted import assert_replaced

from support.programs import BUILD, execute, write_files
from support.toolkit import ROOT, libraries, nvcc, tool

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

# Static templates, headers that use __FILE__ and __LINE__, and a macro that only the project's flags define.
LIBRARY = {
    "include/tensor.h": """#pragma once
#include <cstdio>
#include <cstdlib>
#define CHECK(call) do { if (call) { fprintf(stderr, "%s:%d\\n", __FILE__, __LINE__); abort(); } } while (0)
void tensor_scale(float *values, int count, float gain);
""",
    "src/cuda/common.cuh": """#pragma once
#include "tensor.h"
static __device__ __forceinline__ float biased(float value) { return value + TENSOR_BIAS; }
static void check_launch() { CHECK(cudaGetLastError()); }
""",
    "src/cuda/scale.cu": """#include "common.cuh"
template <int block> static __global__ void scale_f32(float *values, float gain) {
    const int at = blockIdx.x * block + threadIdx.x;
    values[at] = biased(values[at] * gain);
}
static __global__ void clear_f32(float *values) { values[threadIdx.x] = 0; }
void tensor_scale(float *values, int count, float gain) {
    CHECK(count % 4);
    if (gain == 0) clear_f32<<<1, count>>>(values);
    else if (count % 256) scale_f32<4><<<count / 4, 4>>>(values, gain);
    else scale_f32<256><<<count / 256, 256>>>(values, gain);
    check_launch();
}
""",
    "src/main.cpp": """#include <cuda_runtime.h>
#include "tensor.h"
int main() {
    float values[] = {0, 1, 2, 3}, *device;
    CHECK(cudaMalloc(&device, sizeof values) || cudaMemcpy(device, values, sizeof values, cudaMemcpyHostToDevice));
    tensor_scale(device, 4, 2);
    CHECK(cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost));
    printf("%g %g %g %g\\n", values[0], values[1], values[2], values[3]);
}
""",
}


def install_app(gpu, source, *flags, native=False):
    shutil.copy(nvcc(source, *flags, *[f"-arch={gpu.arch}"] * native, output="app"), gpu.directory)


def test_the_tutorial(gpu):
    shutil.copytree(ROOT / "examples", gpu.directory, dirs_exist_ok=True)
    gpu.patches.rmdir()
    outputs = [follow(gpu, step) for step in steps("tutorial.md")]
    assert [output for output in outputs if output in (BEFORE, AFTER)] == [BEFORE, AFTER]
    assert "95% interval" in outputs[-1]


@each_form
def test_an_nvcc_program(gpu, native):
    (step,) = recipe("An nvcc program whose source you have")
    install_app(gpu, APP, "-O3", "--use_fast_math", native=native)
    (gpu.directory / "include").mkdir()
    (gpu.directory / "include/offset.h").write_text("#define OFFSET 1000\n")
    (gpu.directory / "app.cu").write_text(APP)
    (gpu.directory / "copy.cu").write_text('#include "offset.h"\n' + APP.replace("* factor;", "* factor + OFFSET;"))
    assert follow(gpu, step if native else step.unchecked()).startswith(BEFORE) and gpu.output.endswith(AFTER)


def make_as_cmake_would(gpu):
    """Gives the source of the kernels."""
    root, source = gpu.directory / "tensor", gpu.directory / "tensor/src/cuda/scale.cu"
    write_files(root, LIBRARY | {"build/includes_CUDA.rsp": f"-I{root}/src/../include"})
    arch = f"{gpu.sm}a" if gpu.sm >= 90 else gpu.sm
    command = (
        f"{tool('nvcc')} -forward-unknown-to-host-compiler -DTENSOR_BIAS=1 --options-file includes_CUDA.rsp -O3 -DNDEBUG "
        f'"--generate-code=arch=compute_{arch},code=[sm_{arch}]" -Xcompiler=-fPIC -use_fast_math '
        f'-Xcompiler "-Wall -Wextra" -std=c++17 -MD -MT scale.cu.o -MF scale.cu.o.d -x cu -c {source} -o scale.cu.o'
    )
    entry = {"directory": str(root / "build"), "command": command, "file": str(source)}
    (root / "build/compile_commands.json").write_text(json.dumps([entry]))
    link = f"{tool('nvcc')} -I../include ../src/main.cpp scale.cu.o -o {gpu.directory}/app"
    done = execute("sh", "-c", f"{command} && {link}", cwd=root / "build")
    assert done.returncode == 0, done.stderr
    return source


def test_a_cmake_project(gpu):
    look, copy, replace = recipe("A CMake project such as ggml")
    source = make_as_cmake_would(gpu)
    assert follow(gpu, look) == "1 3 5 7\n"
    found = profile_line(gpu, "scale_f32")
    follow(gpu, copy, source=source)

    edited = gpu.directory / "edit/scale.cu"
    edited.write_text(edited.read_text().replace("    values[at] =", "    gain *= gain;\n    values[at] ="))
    said = follow(gpu, replace, source=source)
    assert said.endswith("1 5 9 13\n") and said.count(" replaced") == 2 and "reproduce 3 of 3" in gpu.log
    assert_replaced(gpu, found["name"], found["dump"], gpu.patches / "edit.cubin")

    (gpu.directory / "edit/common.cuh").write_text(LIBRARY["src/cuda/common.cuh"].replace("value +", "value -"))
    assert follow(gpu, replace, source=source).endswith("-1 3 7 11\n") and f"compiling {source}" not in gpu.log


def test_a_vendor_library(gpu):
    look, extract, replace = recipe("A vendor library")
    cusparse = libraries()["libcusparse"]
    install_app(
        gpu, ROWS_OF_ENTRIES, f"-I{cusparse.parents[1]}/include", f"-Xlinker={cusparse},-rpath,{cusparse.parent}"
    )
    assert follow(gpu, look) == "0 1 1 2\n"
    found = profile_line(gpu, "CsrToCoo")
    follow(gpu, extract, name=found["name"], library=found["library"])
    mine = gpu.directory / "mine.ptx"
    mine.write_text(re.sub(r"(st\.global\.\w+\s+\[.*\]), %r\d+;", r"\1, 77;", mine.read_text()))
    assert follow(gpu, replace, name=found["name"]).endswith("77 77 77 77\n")


@each_form
def test_a_machine_in_the_field(gpu, native, tmp_path_factory):
    collect, at_home, apply = (step if native else step.unchecked() for step in recipe("A machine in the field"))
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
    follow(gpu, Step("cubinshim run --dump dump -- ./app"))
    follow(gpu, Step("cubinshim build edited.cu --against dump -o patches/edited.cubin"))


def test_in_your_ci(gpu):
    check, _ = recipe("In your CI")
    build_the_patch(gpu, native=True)
    follow_at_home(gpu.directory, check, arch=gpu.arch)
    install_app(gpu, NEXT_RELEASE, native=True)
    assert "pinned" in follow_at_home(gpu.directory, check.unchecked(), status=1, arch=gpu.arch)


def test_in_your_ci_with_a_program_that_runs_from_ptx(gpu):
    check, check_a_dump = recipe("In your CI")
    build_the_patch(gpu, native=False)
    assert "from PTX" in follow_at_home(gpu.directory, check.unchecked(), status=1, arch=gpu.arch)
    follow(gpu, check_a_dump)
    shutil.rmtree(gpu.directory / "fresh")
    install_app(gpu, NEXT_RELEASE)
    assert "edited.cubin" in follow(gpu, check_a_dump.unchecked(), status=1) + gpu.log

"""What `build --original` costs, in compiles of the same file."""

import resource
import statistics
from pathlib import Path

from measure import Command, Environment, row, wall_time

from support import toolkit
from support.programs import BUILD

ROUNDS = 5
SMALL = """
#include <cassert>
__global__ void edited(float *out, int n) { assert(n); out[threadIdx.x] *= GAIN; }
void launch(float *out, int n) { edited<<<1, 32>>>(out, n); }
"""
WITH_TEMPLATES = (
    SMALL
    + """
#include <cub/cub.cuh>
template <int THREADS, class T> __global__ void sort(T *keys) {
    using Sort = cub::BlockRadixSort<T, THREADS, 4>;
    __shared__ typename Sort::TempStorage storage;
    Sort(storage).Sort(((T(*)[4])keys)[threadIdx.x]);
}
template <int... THREADS> void sorts(void *keys) {
    ((sort<THREADS><<<1, THREADS>>>((float *)keys), sort<THREADS><<<1, THREADS>>>((int *)keys)), ...);
}
void launch_sorts(void *keys) { sorts<32, 64, 128, 256, 512>(keys); }
"""
)


def wall_and_cpu(command: Command, environment: Environment) -> tuple[float, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall = wall_time(command, environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def edit_rows(name: str, source: str, place: Path) -> None:
    place.mkdir()
    original, edit, target = place / "app.cu", place / "edit.cu", place / "app.o"
    original.write_text(source.replace("GAIN", "2"))
    nvcc = toolkit.tool("nvcc")
    compile_it: Command = [nvcc, "-c", "-O3", "-gencode=arch=compute_90,code=sm_90", original, "-o", target]
    build: Command = [BUILD / "cubinshim", "build", edit, "--original", original, "--against", target]
    build += ["--nvcc", nvcc, "-o", place / "edit.cubin", "--", "-O3"]

    ratios = []
    for number in range(1 + ROUNDS):
        edit.write_text("\n" * number + source.replace("GAIN", str(3 + number)))
        compiling, building = wall_and_cpu(compile_it, {}), wall_and_cpu(build, {"XDG_CACHE_HOME": place})
        ratios.append([ours / theirs for ours, theirs in zip(building, compiling, strict=True)])
    row(f"the first edit of {name}, CPU time", ratios[0][1], "<=", 3, "compiles")
    for column, clock in enumerate(["wall", "CPU"]):
        later = statistics.median(ratio[column] for ratio in ratios[1:])
        row(f"a later edit of {name}, {clock} time", later, "<=", 1.5, "compiles")


def run(scratch: Path) -> None:
    edit_rows("a file of one small kernel", SMALL, scratch / "small")
    edit_rows("a file with ten CUB kernels", WITH_TEMPLATES, scratch / "templates")

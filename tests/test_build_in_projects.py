"""build among a project's several configurations, trees and modules."""

import json
import os
import re

import pytest

from support.oracle import instructions
from support.programs import cubinshim
from support.toolkit import cubin, fatbin, nvcc

pytestmark = pytest.mark.plain

TYPED = 'extern "C" __global__ void work(void *out) { *(REAL *)out *= 3; }\n'


def write_commands(directory, source, *flags):
    directory.mkdir(exist_ok=True)
    entries = [
        {"directory": str(directory), "file": str(source), "command": f"nvcc {each} -c {source}"} for each in flags
    ]
    (directory / "compile_commands.json").write_text(json.dumps(entries))


def test_of_several_commands_the_one_that_reproduces_the_target_is_taken(build, splice, tmp_path):
    write_commands(tmp_path / "build-debug", tmp_path / "original.cu", "-DREAL=int -G")
    write_commands(tmp_path / "build-release", tmp_path / "original.cu", "-DREAL=float", "-DREAL=double")
    target, rebuilt = (cubin(TYPED.replace("3", gain), "sm_90", "-DREAL=double") for gain in "35")
    assert instructions(splice(target, build(TYPED.replace("3", "5"), target, original=TYPED).output)) == instructions(
        rebuilt
    )


def test_commands_that_nothing_tells_apart_are_refused(build, tmp_path):
    write_commands(tmp_path / "build-a", tmp_path / "edit.cu", "-DREAL=float")
    write_commands(tmp_path / "build-b", tmp_path / "edit.cu", "-DREAL=double", "-DREAL=double -Xcompiler=-fPIC")
    edited, target = TYPED.replace("3", "5"), cubin(TYPED, "sm_90", "-DREAL=double")
    assert re.search("command 1 of .*build-a.* and command . of .*build-b", build(edited, target, status=1).stderr)
    (tmp_path / "build-b/app.cubin").write_bytes(target.read_bytes())
    assert "DMUL" in str(instructions(build(edited, "build-b/app.cubin").output))


def test_a_whole_command_line_serves_as_flags(build):
    words = ["nvcc", "-DREAL=float", "-O3", "k.cu", "main.cpp", "util.o", "-lcublas", "-o", "app"]
    assert "work replaced" in build(TYPED.replace("3", "5"), cubin(TYPED, "sm_90", "-DREAL=float"), "--", *words).stdout


def test_an_input_is_never_overwritten(tmp_path):
    (tmp_path / "edit.cu").write_text(TYPED)
    (tmp_path / "link.cubin").symlink_to("edit.cu")
    said = cubinshim(
        "build", "edit.cu", "--against", cubin(TYPED, "sm_90", "-DREAL=int"), "-o", "link.cubin", cwd=tmp_path, status=2
    )
    assert "would overwrite" in said.stderr and (tmp_path / "edit.cu").read_text() == TYPED


def test_a_function_that_only_one_architecture_has(build, tmp_path):
    source = """#if __CUDA_ARCH__ < 1000
__device__ int emulated(int v) { return v * 11; }
#endif
__global__ void work(int *out) { *out = 11; }"""
    target, finished = (fatbin(text, ["sm_120", "sm_90"], "-rdc=true") for text in (source, source.replace("11", "22")))
    assert "emulatedi replaced (sm_90" in build(source.replace("11", "22"), target, "--separate").stdout
    assert (
        "emulatedi replaced (sm_90"
        in cubinshim("build", finished, "--against", target, "--separate", "-o", tmp_path / "p.fatbin").stdout
    )


def test_the_same_static_kernel_in_another_file_is_left_alone(build, bench, tmp_path):
    def source(name):
        return f"static __global__ void scale(int *out) {{ *out *= 3; }}\nvoid *used = (void *)scale;\n__global__ void {name}() {{}}"

    (tmp_path / "dump").mkdir()
    for name in ("ours", "theirs"):
        (tmp_path / f"dump/{name}.cubin").write_bytes(cubin(source(name)).read_bytes())
    done = build(source("ours").replace("3", "5"), "dump", original=source("ours"))
    assert "the same code is in dump/theirs.cubin" in done.stderr
    bench.patch(done.output)
    assert " replaced (" in bench.load(tmp_path / "dump/ours.cubin").log
    assert " replaced (" not in bench.load(tmp_path / "dump/theirs.cubin").log
    assert "also applies to" in build(source("ours").split("\n__global__")[0].replace("3", "5"), "dump").stderr


HOSTED = """__device__ int spare[2];
__device__ __noinline__ int helper(int v) { return v + spare[v]; }
extern "C" __global__ void work(int *out) {
    *out = helper(*out);
}
void complain(int line = __builtin_LINE());
int threads = 0;
void go(int *out) { work<<<1, 1>>>(out); complain(); }
"""


def test_the_host_does_not_miss_a_device_function_or_mind_a_moved_line(build):
    edited = HOSTED.split("\n", 2)[2].replace("helper(*out)", "7")
    target = nvcc(HOSTED, "-dlink", "-cubin", "-rdc=true", "-arch=sm_90")
    assert "work replaced" in build(edited, target, original=HOSTED).stdout
    assert "in threads" in build(edited.replace("threads = 0", "threads = 4"), target, original=HOSTED, status=1).stderr


USES_GAIN = (
    'extern "C" __global__ void work(int *out) { *out *= GAIN; }\nvoid go(int *out) { work<<<1, THREADS>>>(out); }\n'
)


def build_in_tree(root, copies, *flags, status=0):
    source = '#include "all.h"\n' * ("-include" not in flags) + USES_GAIN
    files = {
        "old/src/k.cu": source,
        "new/src/k.cu": source.replace("*=", "+="),
        "old/include/all.h": '#include "gain.h"',
    }
    for name, text in (files | {"old/include/gain.h": "#define GAIN 3\n#define THREADS 1"} | copies).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if not (root / name).exists():
            (root / name).write_text(text)
    target = cubin(USES_GAIN, "sm_90", "-DGAIN=3", "-DTHREADS=1")
    words = ["build", "new/src/k.cu", "--original", "old/src/k.cu", "-o", "p.cubin", "--against"]
    return cubinshim(*words, target, "--", *flags, cwd=root, status=status)


GAIN_OF_77 = "#define GAIN 77\n#define THREADS 1"


@pytest.mark.parametrize("flags", [("-isystem", "old/include"), ("-include", "old/include/all.h")])
def test_every_kind_of_include_path_is_mirrored(tmp_path, flags):
    build_in_tree(tmp_path, {"new/include/all.h": '#include "gain.h"', "new/include/gain.h": GAIN_OF_77}, *flags)
    assert "0x4d" in str(instructions(tmp_path / "p.cubin"))


def test_a_header_beside_the_copy_that_is_never_read_is_refused(tmp_path):
    assert (
        "gain.h differs from"
        in build_in_tree(tmp_path, {"new/src/gain.h": GAIN_OF_77}, "-Iold/include", status=1).stderr
    )
    build_in_tree(tmp_path, {"new/src/all.h": '#include "gain.h"'}, "-Iold/include")
    assert "0x4d" in str(instructions(tmp_path / "p.cubin"))


def test_the_cache_follows_a_link_that_leads_elsewhere(tmp_path):
    (tmp_path / "old/src").mkdir(parents=True)
    for threads in "12":
        (tmp_path / f"{threads}.h").write_text(f"#define GAIN 3\n#define THREADS {threads}")
    for threads in "12":
        (tmp_path / "link").symlink_to(tmp_path / f"{threads}.h")
        os.rename(tmp_path / "link", tmp_path / "old/src/all.h")
        assert "compiling old/src/k.cu" in build_in_tree(tmp_path, {}).stderr
        assert "compiling old/src/k.cu" not in build_in_tree(tmp_path, {}).stderr


def test_the_cache_sees_a_header_that_was_only_asked_for(tmp_path):
    optional = {"old/src/all.h": '#if __has_include("tuned.h")\n#include "tuned.h"\n#else\n#include "gain.h"\n#endif'}
    assert "reproduce 1 of 1" in build_in_tree(tmp_path, optional, "-Iold/include").stderr
    assert "reproduce 0 of 1" in build_in_tree(tmp_path, {"old/src/tuned.h": GAIN_OF_77}, "-Iold/include").stderr


def test_an_original_away_from_its_headers(tmp_path):
    assert "reproduce 1 of 1" in build_in_tree(tmp_path, {"new/src/all.h": "#define GAIN 3\n#define THREADS 1"}).stderr


def test_an_exported_instance_is_the_hosts_even_behind_a_lambda(build):
    source = """template <class F> __global__ void each(F f, int *out) { *out = f(*out); }
template <class T> __host__ __device__ T act(T v) { return v + 100; }
template __host__ __device__ int act<int>(int);
void go(int *out) { each<<<1, 1>>>([] __host__ __device__(int v) { return act(v); }, out); }"""
    target = cubin(source, "sm_90", "--extended-lambda")
    done = build(source.replace("100", "200"), target, "--", "--extended-lambda", original=source, status=1)
    assert "in int act<int>(int)" in done.stderr


def test_an_edit_in_place_with_the_original_in_a_clean_tree(tmp_path):
    build_in_tree(
        tmp_path,
        {"new/include/all.h": '#include "gain.h"', "new/include/gain.h": GAIN_OF_77.replace("S 1", "S 2")},
        "-Inew/include",
        status=1,
    )
    (tmp_path / "new/include/gain.h").write_text(GAIN_OF_77)
    assert "reproduce 1 of 1" in build_in_tree(tmp_path, {}, "-Inew/include").stderr
    assert "0x4d" in str(instructions(tmp_path / "p.cubin"))


def test_a_command_is_split_as_a_shell_does(build, tmp_path):
    source = 'extern "C" __global__ void work(int *out) { int pair[] = {PAIR}; *out = pair[1] * 3; }'
    write_commands(tmp_path, tmp_path / "original.cu", r'-DPAIR="1\,2"')
    target = cubin(source.replace("PAIR", "1, 2"))
    assert "reproduce 1 of 1" in build(source.replace("3", "5"), target, original=source).stderr

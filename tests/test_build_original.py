"""build --original: only the edit is taken, and the host's side must stay as it was."""

import json
import os
import re
import shutil

import pytest

from support.oracle import disassembly
from support.programs import cubinshim, execute, write_files
from support.toolkit import cubin, tool

pytestmark = pytest.mark.plain

PROGRAM = """
struct Pair { float gain; int count; };
template <class F> __global__ void apply(float *out, F f) { out[threadIdx.x] = f(out[threadIdx.x]); }
__global__ void plain(float *out, Pair pair) { out[threadIdx.x] = pair.gain / pair.count; }
void start(float *out, float a, float b, int n) {
    // above
    apply<<<1, 128>>>(out, [=] __device__(float v) { return a * v + b; });
    Pair pair; pair.gain = a; pair.count = n;
    plain<<<1, 64>>>(out, pair);
}
int main(int count, char **) { start(nullptr, count, count * 2, count); }
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("a * v + b", "b + a * v * v"),
        ("// above", "auto other = [=] __device__(float v) { return v; };"),
        ("<<<1, 64>>>(out, pair);", "<<<1, 32>>>(out, pair);"),
        ("float gain; int count;", "int count; float gain;"),
    ],
)
def test_an_edit_of_the_host_is_refused(build, old, new):
    done = build(
        PROGRAM.replace(old, new),
        cubin(PROGRAM, "sm_121", "--extended-lambda"),
        "--",
        "--extended-lambda",
        original=PROGRAM,
        status=1,
    )
    assert "changes the host's code" in done.stderr


def test_a_safe_edit_of_a_lambda_needs_no_promise(build, bench):
    target, edited = cubin(PROGRAM, "sm_121", "--extended-lambda"), PROGRAM.replace("a * v + b", "a * v * v - b")
    assert "same_captures" in build(edited, target, "--", "--extended-lambda", status=1).stderr.replace("-", "_")
    bench.patch(build(edited, target, "--", "--extended-lambda", original=PROGRAM).output)
    assert disassembly(bench.load(target).image) == disassembly(cubin(edited, "sm_121", "--extended-lambda"))


def replaced(done):
    return re.findall(r": (\S+) replaced", done.stdout)


TILED = """
constexpr int TILE = 128;
extern "C" __global__ void work(float *out) { out[blockIdx.x * TILE + threadIdx.x] = 1; }
int limit();
"""
TABLE = ", ".join(map(str, range(2, 120)))


@pytest.mark.parametrize(
    "host, named",
    [
        ("static int threads = limit() / TILE;\nvoid go(float *p) { work<<<1, threads>>>(p); }", "initialisers"),
        (f"void go(float *p, int n) {{ int sizes[] = {{TILE, {TABLE}}}; work<<<1, sizes[n]>>>(p); }}", "table"),
        ("int shape[] = {1, TILE};", "shape"),
        ("thread_local int threads = TILE;", "threads"),
        ("float staging[TILE];", "staging"),
        ("__attribute__((constructor)) static void early() { for (int i = 0; i < TILE; i++) limit(); }", "early"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_constant_that_the_host_shares_is_refused(build, host, named):
    done = build(TILED.replace("128", "256") + host, cubin(TILED), original=TILED + host, status=1)
    assert re.search(f"changes the host's code, in .*{named}", done.stderr)


def test_a_refusal_shows_the_hosts_line_in_both_files(build):
    source = TILED + "void go(float *p) {\n    work<<<1, TILE>>>(p);\n}\n"
    said = build("\n\n" + source.replace("128", "256"), cubin(TILED), original=source, status=1).stderr
    assert re.search(r"original.cu:6: work<<<1, TILE>>>\(p\);\n.*0x80\b.*\n.*edit.cu:8: work.*\n.*0x100\b", said)


ELEMENTWISE = """
#define BOTH __host__ __device__
template <class F> __global__ void each(float *out, F f) { out[threadIdx.x] = f(out[threadIdx.x]); }
template <class T> BOTH T twice(T v) { return v + v; }
template <class T> void scale(float *out, T gain) {
    auto body = [gain] BOTH(float v) { return gain * twice(v); };
    auto bare = [] BOTH(float v) { return v + 1; };
    each<<<1, 32>>>(out, body);
    auto outer = [body, bare] BOTH(float v) { return body(bare(v)); };
    each<<<1, 32>>>(out, bare);
    each<<<1, 32>>>(out, outer);
    // on the host
}
void start(float *out, float gain) { scale(out, gain); }
"""


@pytest.mark.parametrize(
    "call, status", [("", 0), ("out[0] = body(1);", 1), ("out[0] = bare(1);", 1), ("out[0] = outer(1);", 1)]
)
def test_a_lambda_for_both_sides_may_change_unless_the_host_calls_it(build, call, status):
    original = ELEMENTWISE.replace("// on the host", call)
    edited = original.replace("v + v", "v * v").replace("v + 1", "v + 2")
    done = build(
        edited,
        cubin(original, "sm_121", "--extended-lambda"),
        "--",
        "--extended-lambda",
        original=original,
        status=status,
    )
    if status:
        assert "changes the host's code" in done.stderr
    else:
        assert len(replaced(done)) == 3


SELF_ENROLLING = """#include <cassert>
#include <typeinfo>
void enrol(void (*)(float *), const char *);
// first
namespace {
struct Gain { float value; };
template <class F> __global__ void each(float *out, Gain gain, F f) { out[threadIdx.x] = f(gain.value); }
void scale(float *out) { assert(out); each<<<1, 32>>>(out, Gain{2}, [] __host__ __device__(float v) { return v + 1; }); }
int enrolled = (enrol(scale, typeid(Gain).name()), 0);
}
"""


@pytest.mark.parametrize(
    "old, new, status",
    [("", "", 0), ("// first", "__device__ int fresh[2] = {1, 2};", 0), ("assert(out)", "assert(*out)", 1)],
)
def test_an_anonymous_namespace_may_get_another_name(build, old, new, status):
    """nvcc names it after the first external definition, or its own process where there is none."""
    edited = SELF_ENROLLING.replace("v + 1", "v + 2").replace(old, new)
    target = cubin(SELF_ENROLLING, "sm_121", "--extended-lambda")
    done = build(edited, target, "--", "--extended-lambda", original=SELF_ENROLLING, status=status)
    if status:
        assert "changes the host's code" in done.stderr
    else:
        assert len(replaced(done)) == 1


CHECKED = """#include <cassert>
#include <cstdio>
extern "C" __global__ void first(int *out) {
    out[0] = 1;
}
extern "C" __global__ void second(int *out) { assert(out[1]); out[0] = 2; assert(out[2]); }
void go(int *out) { if (!out) printf("%s:%d at %s", __FILE__, __LINE__, __TIME__); }
"""


@pytest.mark.parametrize("flags", [(), ("-G",)])
def test_a_moved_assert_is_no_edit(build, flags):
    edited = CHECKED.replace("    out[0] = 1;", '    out[0] = 1;\n    printf("new");').replace("<cstdio>", "<iostream>")
    assert replaced(build(edited, cubin(CHECKED, "sm_90", *flags), original=CHECKED)) == ["first"]


def test_an_edited_kernels_assert_gives_its_true_line(build):
    edited = "\n" * 70 + CHECKED.replace("out[0] = 2", "out[0] = 3")
    done = build(edited, cubin(CHECKED, "sm_90"), original=CHECKED)
    assert replaced(done) == ["second"] and "0x4c" in str(disassembly(done.output)["second"])


def test_names_that_are_made_of_lines(build):
    source = "#define JOIN(a, b) a##b\n#define NAME(n) JOIN(v, n)\nint NAME(__LINE__);\nint NAME(__LINE__);\n" + TILED
    for value in "23":
        assert replaced(build(source.replace("= 1;", f"= {value};"), cubin(TILED), original=source)) == ["work"]


@pytest.mark.parametrize("flags", [(), ("-rdc=true",)])
def test_a_new_first_symbol_renames_the_anonymous_namespace(build, flags):
    source = """namespace { struct Gain { int of; };
template <class T> __global__ void work(int *out, T gain) { *out = gain.of; }
__global__ void plain(int *out) { *out = 1; } }
void launch(int *out) { work<<<1, 1>>>(out, Gain{2}); plain<<<1, 1>>>(out); }"""
    edited = "__device__ int a[2] = {1, 2};\n" + source.replace("= gain.of", "= a[gain.of]")
    assert len(replaced(build(edited, cubin(source, "sm_90", *flags), original=source))) == 1


def test_the_original_is_compiled_once_until_something_that_it_reads_changes(tmp_path):
    source = '#include "value.h"\nextern "C" __global__ void work(int *out) { out[0] = VALUE + 1; }\n'
    write_files(
        tmp_path, {"app.cu": source, "edit.cu": source.replace("+ 1", "+ 2"), "late/value.h": "#define VALUE 4"}
    )
    target = cubin(source.replace('#include "value.h"', "#define VALUE 4"))
    (tmp_path / "counting").write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/runs\nexec {tool("nvcc")} "$@"\n')
    (tmp_path / "counting").chmod(0o755)

    def run(*flags):
        (tmp_path / "runs").write_text("")
        words = ["build", "edit.cu", "--original", "app.cu", "-o", "p.cubin", "--nvcc", "./counting", "--against"]
        environment = {"XDG_CACHE_HOME": tmp_path / "cache"}
        said = cubinshim(*words, target, "--", "-Iearly", "-Ilate", *flags, cwd=tmp_path, env=environment).stderr
        return "compiling app.cu" in said, "reproduce 1 of 1" in said

    assert run() == (True, True)
    assert run() == (False, True) and (tmp_path / "runs").read_text().split() == ["-c", "-cubin"]
    assert run("-DOTHER") == (True, True)
    write_files(tmp_path, {"late/value.h": "#define VALUE 5"})
    assert run() == (True, False)
    write_files(tmp_path, {"early/value.h": "#define VALUE 4"})
    assert run() == (True, True)
    for entry in (tmp_path / "cache/cubinshim").iterdir():
        assert entry.stat().st_mode & 0o077 == 0
        entry.write_bytes(entry.read_bytes().replace(b"5", b"6"))
    assert run() == (True, True)


PROJECT = {
    "include/lib/check.h": "#pragma once\n#include <cstdio>\n#define UNIT 1\ninline void check(int e) { if (e) puts(__FILE__); }\n",
    "src/common.cuh": """#pragma once
#include <cassert>
#include "lib/check.h"
inline __device__ float bias() { return 2 * UNIT; }
template <class T> __global__ void fill(T *out) { assert(out); out[0] = 7; }
inline void where() { puts(__FILE__); }
""",
    "src/norm.cuh": '#include "common.cuh"\n',
    "src/norm.cu": """#include "norm.cuh"
static __global__ void norm(float *out) { out[0] *= bias(); }
void run(float *out) { norm<<<1, 1>>>(out); fill<<<1, 1>>>(out); check(!out); where(); }
""",
    "src/rest.cu": '#include "common.cuh"\nint main() { fill<<<1, 1>>>((int *)0); }\n',
    "src/last.cu": '#include "common.cuh"\n__global__ void last(float *out) { out[0] = bias(); }\n',
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    write_files(root, PROJECT)
    for name in PROJECT:
        os.utime(root / name, (1, 1))
    sources = [name for name in PROJECT if name.endswith(".cu")]
    assert execute(tool("nvcc"), "-arch=sm_90", "-Iinclude", *sources, "-o", "app", cwd=root).returncode == 0
    return root


def build_copy(project, copy, files, status=0):
    write_files(copy, {"src/norm.cu": PROJECT["src/norm.cu"]} | files)
    words = ["--original", "src/norm.cu", "--against", "app", "-o"]
    return cubinshim(
        "build", copy / "src/norm.cu", *words, copy / "p.cubin", "--", "-Iinclude", cwd=project, status=status
    )


def test_a_copy_in_another_directory_has_the_originals_file_names(project, tmp_path):
    done = build_copy(
        project, tmp_path / "odd $name, here", {"src/norm.cu": PROJECT["src/norm.cu"].replace("*=", "+=")}
    )
    assert "reproduce 2 of 2" in done.stderr and "old code" not in done.stderr and len(replaced(done)) == 1


def test_an_edited_header_names_the_modules_that_keep_the_old_code(project, tmp_path):
    done = build_copy(project, tmp_path, {"src/common.cuh": PROJECT["src/common.cuh"].replace("= 7", "= 8")})
    assert replaced(done) == ["_Z4fillIfEvPT_"]
    assert re.search(
        r"the edit is in common.cuh, .* keep the old code.*: app#\d \(void fill<int>\(int\*\)\)\n", done.stderr
    )
    assert re.search(r"any whose source includes common.cuh keeps the old code: app#\d \(last\)\n", done.stderr)


def test_an_edit_in_place_with_the_original_taken_out_of_the_project(project, tmp_path):
    root = shutil.copytree(project, tmp_path / "project")
    entry = {"directory": str(root), "file": "src/norm.cu", "command": "nvcc -Iinclude -c src/norm.cu"}
    write_files(
        root, {"src/norm.cu": PROJECT["src/norm.cu"].replace("*=", "+="), "compile_commands.json": json.dumps([entry])}
    )
    write_files(tmp_path, {"old/norm.cu": PROJECT["src/norm.cu"]})
    words = ["build", "src/norm.cu", "--original", "../old/norm.cu", "--against", "app", "-o", "p.cubin"]
    done = cubinshim(*words, cwd=root)
    assert "reproduce 2 of 2" in done.stderr and "changed after" not in done.stderr and replaced(done) == ["_Z4normPf"]

    write_files(root, {"src/common.cuh": PROJECT["src/common.cuh"].replace("= 7", "= 8")})
    assert "common.cuh changed after the target was made" in cubinshim(*words, cwd=root).stderr

    write_files(tmp_path, {"old/common.cuh": PROJECT["src/common.cuh"]})
    done = cubinshim(*words, cwd=root)
    assert (
        "the edit is in common.cuh" in done.stderr and "changed after" not in done.stderr and len(replaced(done)) == 2
    )


def test_a_header_in_a_mirrored_include_directory(project, tmp_path):
    edited = PROJECT["include/lib/check.h"].replace("UNIT 1", "UNIT 3")
    assert replaced(build_copy(project, tmp_path, {"include/lib/check.h": edited})) == ["_Z4normPf"]


def test_an_edited_header_that_the_compiler_passes_by_is_refused(tmp_path):
    source = '#include "sub/outer.h"\nextern "C" __global__ void work(int *out) { out[0] = VALUE; }\n'
    write_files(
        tmp_path / "old", {"a.cu": source, "sub/outer.h": '#include "inner.h"', "sub/inner.h": "#define VALUE 1"}
    )
    write_files(tmp_path / "new", {"a.cu": source.replace("[0]", "[1]"), "sub/inner.h": "#define VALUE 2"})
    words = ["build", "new/a.cu", "--original", "old/a.cu", "-o", "p.cubin", "--against"]
    done = cubinshim(*words, cubin(source.replace('#include "sub/outer.h"', "#define VALUE 1")), cwd=tmp_path, status=1)
    assert re.search(r"new/sub/inner.h differs from \S*old/sub/inner.h", done.stderr)


@pytest.mark.parametrize(
    "name, old, new, place",
    [
        ("src/norm.cu", "*= bias()", "*= nonsense", "src/norm.cu(2)"),
        ("src/norm.cu", "static __global__", "#error stop\nstatic __global__", "src/norm.cu:2:"),
        ("src/common.cuh", "2 * UNIT", "nonsense", "src/common.cuh(4)"),
    ],
)
def test_compile_errors_point_into_the_users_file(project, tmp_path, name, old, new, place):
    said = build_copy(project, tmp_path, {name: PROJECT[name].replace(old, new)}, status=2).stderr
    assert f"{tmp_path}/{place}" in said and ".cubinshim-" not in said and "cubinshim_source" not in said

"""One kernel as a module of its own (lib/rules/excerpt.h): what it holds, and that it equals the whole module's."""

import json
import struct
import sys
from dataclasses import replace

import pytest

from support import large
from support.assembled import assembled
from support.elf import Elf
from support.excerpts import code_sections, excerpt, excerpts
from support.kernels import kernel, module
from support.oracle import describe, disassembly, frames_point_at_their_cies, refinalized
from support.programs import PROGRAMS, cubinshim, execute
from support.simulator import read_launches, simulated
from support.toolkit import (
    ROOT,
    cubin,
    cubin_of_cuda_12,
    fatbin,
    link,
    real_driver,
    relocatable,
    run,
    tool,
)

STATE = """
#include <cstdio>
__constant__ int unread[3] = {1, 2, 3};
__constant__ int bias = 7;
__device__ int elsewhere[64] = {1};
__device__ int counter = 5;
__device__ int pointee = 9;
__device__ int total;
__device__ int *pointer = &elsewhere[1];
__device__ __noinline__ float helper(float x) { float a[8]; for (int j = 0; j < 8; j++) a[j] = x + j + counter; return a[(int)x & 7]; }
"""
NEIGHBOUR = 'printf("the neighbour %d", unread[n]); out[i] = elsewhere[n] + helper(n) + pointee + bias + total;'
ADDED = "__device__ int own[2] = {30, 40}; __device__ int *links[2] = {&pointee, &own[1]}; __device__ int fresh;"
EDIT = """
    __shared__ float tile[128];
    tile[i] = helper(in[i]) / (n + 2);
    __syncthreads();
    out[i] = tile[127 - i] + *links[0] + *links[n] + *pointer + fresh;
    atomicAdd(&total, 1);
"""
PRINTS = 'printf("the edit %d", counter);'


def source(body="out[i] = counter;", added=""):
    return STATE + added + kernel(NEIGHBOUR, "neighbour") + kernel(body)


def build(text, arch, kind=""):
    if kind == "linked":
        return link(arch, relocatable(text, arch))
    if kind == "CUDA 12":
        return cubin_of_cuda_12(text, arch)
    return cubin(text, arch, *kind.split())


def spliced(path, program, replacement):
    cubinshim("splice", program, replacement, "-f", "work", "-o", path)
    return path


@pytest.mark.parametrize(
    ("sm", "kind"), [(75, ""), (86, "CUDA 12"), (90, ""), (100, ""), (120, "-lineinfo"), (121, "")]
)
def test_it_holds_the_kernel_and_what_that_reaches(tmp_path, sm, kind):
    program, edit = (
        build(text, f"sm_{sm}", kind) for text in (source(), source(EDIT + PRINTS + "out[0] = bias;", ADDED))
    )
    made, whole = excerpt(tmp_path, sm, program, edit), spliced(tmp_path / "whole.cubin", program, edit)
    contents, elf = made.path.read_bytes(), Elf(made.path)

    assert {v["name"]: (v["size"], v["added"], v["constant"]) for v in made.variables} == {
        **dict.fromkeys(["counter", "pointee", "total"], (4, 0, 0)),
        **{"pointer": (8, 0, 0), "own": (8, 1, 0), "links": (16, 1, 0), "fresh": (4, 1, 0), "bias": (4, 0, 1)},
    }
    assert b"the edit" in contents and not any(word in contents for word in (b"neighbour", b"elsewhere", b"debug_line"))
    assert elf.by_name[".nv.global"].size == 4 and elf.by_name[".nv.global.init"].size < 64
    addresses = {variable["name"]: variable["address"] for variable in made.variables}
    assert elf.contents(elf.symbol("links"))[:8] == struct.pack("<Q", addresses["pointee"])
    assert struct.pack("<Q", addresses["counter"]) in elf.data(".nv.constant4")
    assert elf.data(".nv.constant3") == Elf(whole).data(".nv.constant3")

    assert disassembly(made.path) == {"work": disassembly(whole)["work"]}
    assert describe(made.path, r"\.work$") == describe(whole, r"\.work$") and frames_point_at_their_cies(made.path)
    assert set(describe(made.path, "^.debug_frame")[".debug_frame"]) < set(describe(whole)[".debug_frame"])
    run(tool("nvdisasm"), made.path)
    if sm >= 100:
        sibling = {100: "sm_103", 120: "sm_121", 121: "sm_121"}[sm]
        assert refinalized(made.path, sibling) == {".text.work": refinalized(whole, sibling)[".text.work"]}


@pytest.mark.plain
@pytest.mark.parametrize(
    ("sm", "builds"), [(90, [("sm_90", ""), ("sm_90", "-G"), ("sm_90", "linked")]), (121, [("sm_120", "-lineinfo")])]
)
def test_the_driver_runs_it_as_it_runs_the_whole_module(tmp_path, sm, builds):
    cases = []
    for arch, kind in builds:
        # Under -G any use of a constant takes its address.
        body = EDIT + ("out[i] += 11;" if kind == "-G" else "out[i] += bias;")
        program, edit = build(source(), arch, kind), build(source(body, ADDED), arch, kind)
        whole = spliced(tmp_path / f"whole{kind}.cubin", program, edit)
        values = {"counter": 100, "pointee": 1000, "total": 3, "bias": 11}
        cases.append({"program": str(program), "replacement": str(edit), "spliced": str(whole), "values": values})
        assert not any("neighbour" in name for name in code_sections(excerpt(tmp_path, sm, program, edit).path))

    client = [sys.executable, ROOT / "tests/clients/run_excerpts.py", PROGRAMS / "excerpts", sm, tmp_path]
    done = execute(*simulated(sm, *client, json.dumps(cases), log=tmp_path / "log"))
    assert done.returncode == 0, done.stderr
    expected = [(255 - i + (255 - i) % 8 + 100) / 3 + 1000 + 40 + 11 for i in range(128)]
    for from_excerpt, from_whole in json.loads(done.stdout):
        assert from_excerpt == from_whole
        assert from_excerpt["out"] == pytest.approx(expected) and from_excerpt["total"] == 3 + 128
    launches = read_launches(tmp_path / "log")
    for (_, kind), first, second in zip(builds, launches[::2], launches[1::2], strict=True):
        if kind in ("-G", "linked"):  # their code holds addresses
            first = replace(first, code=second.code, code_name=second.code_name)
        assert first == second


CONSTANTS = "__constant__ double c = 1; __constant__ int a[4] = {2}; __constant__ double b = 3; __device__ int g; __constant__ int *p = &g;"


@pytest.mark.parametrize("sm", [80, 121])
def test_it_lists_the_constants_that_may_be_read(tmp_path, sm):
    bodies = {"none": "out[i] = n;", "some": "out[i] = b + c;", "pointer": "out[i] = *p;", "indexed": "out[i] = a[n];"}
    program = cubin(CONSTANTS + "".join(kernel(body, name) for name, body in bodies.items()), f"sm_{sm}")
    by_offset = sorted("cabp", key=lambda name: Elf(program).symbol(name).value)
    made = excerpts(tmp_path, sm, program, ",".join(bodies))
    assert [one.names for one in made] == [[], ["c", "b"], ["p"], by_offset]


def test_an_added_constant_brings_what_it_points_at(tmp_path):
    state = "__device__ int g, h;"
    program = cubin(state + kernel("out[i] = g + h;"))
    made = excerpt(tmp_path, 121, program, cubin(state + "__constant__ int *p = &h;" + kernel("out[i] = *p;")))
    elf = Elf(made.path)
    assert made.names == ["h", "p"] and elf.contents(elf.symbol("p")) == struct.pack("<Q", made.variables[0]["address"])


def test_only_state_that_the_kernel_reaches_stops_it(tmp_path):
    state = """#include <cstdio>
        __managed__ int m;
        __device__ __noinline__ float f(float x) { return x + 1; }
        __device__ __noinline__ float g(float x) { return x * 3; }
        __device__ float (*pick[2])(float) = {f, g};
        __device__ int plain;"""
    bodies = {"managed": "out[i] = m;", "picks": "out[i] = pick[n](1);", "work": 'printf("%d", plain);'}
    program = cubin(state + "".join(kernel(body, name) for name, body in bodies.items()))
    managed, picks, work = excerpts(tmp_path, 121, program, ",".join(bodies))
    assert "managed variable m" in managed.refusal and "function pointers" in picks.refusal
    assert not work.refusal and work.names == ["plain"]


def test_the_programs_variables_need_an_address(tmp_path):
    made = excerpt(tmp_path, 121, cubin(source()), ADDRESS_counter=0)
    assert "the address of counter cannot be written" in made.refusal


def test_an_added_variable_can_live_elsewhere(tmp_path):
    edit = cubin(source(EDIT + PRINTS + "out[0] = bias;", ADDED))
    elf = Elf(excerpt(tmp_path, 121, cubin(source()), edit, ADDRESS_own=0x7700).path)
    assert elf.contents(elf.symbol("links"))[8:] == struct.pack("<Q", 0x7704)


def test_what_is_not_understood_keeps_the_module_whole(tmp_path):
    elf = Elf(cubin(source()))
    at = next(at for at, identifier, _, _ in elf.attributes(".nv.info.work") if identifier == 0x1C)
    made = excerpt(tmp_path, 121, elf.put(at + 1, "<B", 0xF0).save(tmp_path / "newer.cubin"))
    assert code_sections(made.path) == {"work", "neighbour"} and {"elsewhere", "unread"} < set(made.names)


def test_several_files_and_the_programs_own_code(tmp_path):
    program, first, second = cubin(module()), cubin(kernel("longer")), cubin(kernel("shorter", "after"))
    files = [Elf(first).save(tmp_path / "first.cubin"), Elf(second).save(tmp_path / "second.cubin")]
    work, after, absent = excerpts(tmp_path, 121, program, "work,after,absent", *files)
    assert disassembly(work.path) == disassembly(first) and disassembly(after.path) == disassembly(second)
    assert (absent.size, absent.refusal) == (0, "")
    own = excerpt(tmp_path, 121, program, *files, ORIGINAL=1)
    assert disassembly(own.path) == {"work": disassembly(program)["work"]}


def test_entries_that_no_device_runs_are_left_alone(tmp_path):
    program, edit = (fatbin(module(body), ["sm_120", "sm_121"]) for body in ("original", "longer"))
    made = excerpt(tmp_path, 121, program, edit)
    assert len(made.outcomes) == 1 and "(sm_121)" in made.outcomes[0]
    assert disassembly(made.path) == {"work": disassembly(cubin(module("longer")))["work"]}
    assert excerpt(tmp_path, 90, program, edit).size == 0


@pytest.mark.plain
def test_a_module_that_the_driver_compiles(tmp_path):
    program, edit = (fatbin(source(body), ["compute_75"]) for body in ("out[i] = counter;", "out[i] = total * bias;"))
    own, new = (excerpt(tmp_path, 121, program, *files, LD_LIBRARY_PATH=real_driver()) for files in ([], [edit]))
    assert own.names == ["counter"] and new.names == ["total", "bias"] and "compiled from PTX" in new.outcomes[0]
    assert list(disassembly(new.path)) == ["work"]


def test_an_assembled_kernel(tmp_path):
    program, edit = assembled(cubin(kernel("original")), tmp_path / "nvjet.cubin"), cubin(kernel("longer"))
    assert excerpt(tmp_path, 121, program).path.read_bytes() == program.read_bytes()
    assert disassembly(excerpt(tmp_path, 121, program, edit).path) == disassembly(edit)


@pytest.mark.parametrize("make", [large.with_table, large.with_many_kernels])
def test_its_size_does_not_follow_the_modules(tmp_path, make):
    program, edit = make(size=1 << 20), cubin(kernel("longer"))
    made = excerpt(tmp_path, 121, large.packed(program), edit)
    assert program.stat().st_size > 1 << 20 and made.size < edit.stat().st_size + 1024
    assert disassembly(made.path)["work"][0] == disassembly(edit)["work"][0]


def test_a_table_that_the_kernel_reads_takes_no_room(tmp_path):
    program, edit = (large.with_table(body, size=1 << 20) for body in ("original", "out[i] = table[i + n];"))
    made = excerpt(tmp_path, 121, program, edit)
    assert [(v["name"], v["size"]) for v in made.variables] == [("table", 1 << 20)] and made.size < 8192

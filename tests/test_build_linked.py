"""Edits that `build` fits into a program of several files, given only the edited one. The judge is a relink."""

import struct

import pytest

from support.elf import Elf
from support.oracle import assert_same, instructions, refinalized
from support.toolkit import linked_files

pytestmark = pytest.mark.plain


def kernel(name, body):
    return f'extern "C" __global__ void {name}(float *out, int n) {{ float x = out[1]; {body} out[0] = x; }}\n'


def function(name, body):
    return f"__device__ __noinline__ float {name}(float x, int n) {{ {body} return x; }}\n"


def switch(*operations):
    return f"switch (n) {{ {' '.join(f'case {i}: x = {name}(x); break;' for i, name in enumerate(operations))} }}"


def tile(name, size):
    return f"__shared__ float {name}[{size}]; {name}[threadIdx.x] = x; __syncthreads(); x = {name}[n];"


SWITCH = switch("__expf", "__logf", "__sinf", "__cosf", "-", "__exp10f")
OTHER_SWITCH = switch("__cosf", "-", "__expf", "__log2f", "__sinf", "__logf", "__exp10f")
CALLS = "__device__ float step(float, int);\n"
CONSTANTS = "__constant__ float first[8] = {1}, weights[4] = {2, 3};\n__device__ float total;\n"
USES_CONSTANTS = "extern __constant__ float weights[]; extern __device__ float total;\n"


def capsule(path, name):
    """Without the index of its code."""
    return Elf(path).data(f".nv.capmerc.text.{name}")[4:]


# ---- Offsets that a Mercury capsule holds too ----


@pytest.mark.parametrize(
    "body",
    [SWITCH, "x += weights[n] * weights[1] + total;", tile("one", 8) + tile("two", 8)],
    ids=["jump table", "another file's constant", "shared memory"],
)
def test_a_function_with_offsets_under_another_files_kernel(build, splice, body):
    caller = CONSTANTS + CALLS + kernel("work", "x = step(x, n) + first[n] + weights[n] + total;")
    edited = USES_CONSTANTS + function("step", body)
    target, relinked = (
        linked_files("sm_120", caller, function("step", "x += n;")),
        linked_files("sm_120", caller, edited),
    )
    result = splice(target, build(edited, target).output)
    assert instructions(result) == instructions(relinked)
    assert capsule(result, "_Z4stepfi") == capsule(relinked, "_Z4stepfi")
    assert refinalized(result, "sm_121") == refinalized(relinked, "sm_121")


def jump_tables(path):
    """Where the kernel's Mercury bank leads, in order, whatever the tables' places in it."""
    elf = Elf(path)
    symbols = elf.symbols(".nv.merc.symtab")
    found = list(struct.iter_unpack("<QIIq", elf.data(".nv.merc.rela.nv.constant.optimizer.work")))
    assert len({offset for offset, *_ in found}) == len(found) > 0
    return sorted((symbols[symbol].name, addend) for _, _, symbol, addend in found)


def test_a_kernels_jump_table_joins_that_of_another_files_callee(build, splice):
    before, after = (CALLS + kernel("work", f"x = step(x, n); {body}") for body in (SWITCH, OTHER_SWITCH))
    target, relinked = (linked_files("sm_120", text, function("step", SWITCH)) for text in (before, after))
    result = splice(target, build(after, target).output)
    assert capsule(result, "_Z4stepfi") == capsule(target, "_Z4stepfi")
    assert jump_tables(result) == jump_tables(relinked)


@pytest.mark.parametrize("body", [SWITCH, tile("theirs", 24)], ids=["jump table", "shared memory"])
def test_a_kernel_newly_calls_a_function_that_was_linked_for_another(build, splice, body):
    other = function("step", body) + kernel("first_caller", "x = step(x, n);")
    edited = CALLS + kernel("work", "x = step(x, n);")
    target, relinked = linked_files("sm_120", kernel("work", ""), other), linked_files("sm_120", edited, other)
    result = splice(target, build(edited, target).output)
    assert instructions(result) == instructions(relinked)
    assert body != SWITCH or jump_tables(result) == jump_tables(relinked)


def test_an_unedited_function_with_a_jump_table_keeps_its_address(build, splice):
    def source(factor):
        choice = f'float (*chosen)(float, int) = step; asm volatile("" : "+l"(chosen)); x = chosen(x, n) * {factor};'
        return function("step", SWITCH) + kernel("work", choice)

    other = CALLS + kernel("compare", "x = *(void **)out == (void *)step;")
    target, relinked = (linked_files("sm_90", source(factor), other) for factor in (3, 5))
    assert_same(splice(target, build(source(5), target, original=source(3)).output), relinked)


# ---- Shared memory beside that of code which stays ----


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_the_original_shows_where_a_kernels_shared_memory_lies(build, splice, arch):
    def work(size, factor):
        return CALLS + kernel("work", tile("own", size) + f"x = step(x, n) * {factor};")

    callee = function("step", tile("theirs", 24))
    target, relinked = linked_files(arch, work(40, 3), callee), linked_files(arch, work(40, 5), callee)
    done = build(work(40, 5), target, original=work(40, 3))
    assert "reproduce 1 of 1" in done.stderr
    result = splice(target, done.output)
    assert instructions(result) == instructions(relinked)
    if arch == "sm_120":
        assert capsule(result, "work") == capsule(relinked, "work")
    else:
        assert "other files" in build(work(41, 5), target, original=work(40, 3), status=1).stderr
        relinked = linked_files(arch, work(41, 5), callee)
        assert_same(splice(target, relinked), relinked)


# ---- `separate`, where the target shows it ----


def own_file(factor):
    return function("step", f"x = x * {factor} + n;") + kernel("near", "x = step(x, n);")


FAR = CALLS + kernel("far", "x = step(x + 1, n);")


def test_a_function_with_callers_in_its_own_file_and_another(build, splice):
    target = linked_files("sm_90", own_file(3), FAR)
    assert_same(splice(target, build(own_file(5), target).output), linked_files("sm_90", own_file(5), FAR))

    # Its own file's kernel was compiled for the old body, whether the source leaves that out or -f does.
    assert "`separate`" in build(function("step", "x = x * 5 + n;"), target, status=1).stderr
    assert "`separate`" in build(own_file(5), target, "-f", "step*", status=1).stderr


def test_another_file_may_have_known_an_inline_functions_body(build):
    def source(name, factor):
        return "inline " + function("step", f"x = x * {factor} + n;") + kernel(name, "x = step(x, n);")

    target = linked_files("sm_90", source("near", 3), source("far", 3))
    assert "`separate`" in build(source("near", 5), target, status=1).stderr


def test_a_kernel_with_a_copy_of_the_callee_is_only_half_of_the_edit(build):
    """The callee cannot be linked under the other file's kernel, and its own file's could be compiled whole."""
    before, after = (
        function("step", body) + kernel("near", "x = step(x, n);") for body in ("x += n;", tile("added", 8))
    )
    target = linked_files("sm_90", before, CALLS + kernel("far", tile("own", 8) + "x = step(x, n);"))
    assert "shared memory" in build(after, target, "--separate", status=1).stderr

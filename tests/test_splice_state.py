"""Module state: variables, strings, tables and function pointers."""

import struct

import pytest

from support.elf import Elf
from support.kernels import STATE, kernel, module, stateful
from support.oracle import assert_same, describe, refinalized
from support.toolkit import cubin, link, relocatable

pytestmark = pytest.mark.portable

HEADERS = "#include <cassert>\n#include <cstdio>\n"
MANAGED = STATE + "__managed__ int shared_with_host;\n"
PRINTS = 'if (i == 0) printf("n is %d\\n", n); out[i] = counter;'

EDITS = {
    "other variables": ("out[i] = table[1] + scale[0];", STATE, STATE),
    "a managed variable": ("out[i] = shared_with_host + counter;", MANAGED, MANAGED),
    "a new variable": ("out[i] = fresh[i & 1] + counter;", STATE, STATE + "__device__ int fresh[2] = {8, 9};"),
    "a new variable in front": ("out[i] = fresh + counter;", STATE, "__device__ int fresh;" + STATE),
    "a new pointer": ("out[i] = *where;", STATE, STATE + "__device__ int *where = &counter;"),
    "a new constant": ("out[i] = extra[i & 1] + bias;", STATE, STATE + "__constant__ double extra[2] = {1.5, 2.5};"),
    "a library table": ("out[i] = sinf(in[i]) + counter;", STATE, STATE),
    "printf": (PRINTS, STATE, HEADERS + STATE),
    "assert": ("assert(n > 0); out[i] = counter;", STATE, HEADERS + STATE),
}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_121"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_equals_its_rebuild(splice, arch, edit):
    body, before, after = EDITS[edit]
    rebuilt = cubin(stateful(body, after), arch)
    result = splice(cubin(stateful(declarations=before), arch), rebuilt, "-f", "work")
    assert_same(result, rebuilt)
    ours, theirs = Elf(result), Elf(rebuilt)
    for symbol in theirs.symbols():
        if symbol.info == 1 and theirs.sections[symbol.section].type == 1:
            assert ours.contents(ours.symbol(symbol.name)) == theirs.contents(symbol)
    if arch == "sm_121":
        assert refinalized(result, arch) == refinalized(rebuilt, arch)


@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_printf_in_a_module_without_any_state(splice, arch):
    edited = HEADERS + kernel('printf("%d\\n", n);')
    neighbour = kernel("shared memory", "neighbour")
    assert_same(
        splice(cubin(neighbour + kernel("original"), arch), cubin(edited, arch)), cubin(neighbour + edited, arch)
    )


def test_a_kernel_that_needs_no_state_fits_a_module_that_has_some(splice):
    assert_same(splice(cubin(stateful()), cubin(kernel("longer"))), cubin(stateful("longer")))


def test_neighbours_follow_when_printf_moves_every_slot(splice):
    """The last kernel's calls take the first slot."""

    def source(body):
        return HEADERS + STATE + kernel("out[i] = counter + table[2];", "other") + kernel(body)

    original, rebuilt = cubin(source("original")), cubin(source(PRINTS))
    assert describe(original)[".text.other"] != describe(rebuilt)[".text.other"]
    assert_same(splice(original, rebuilt, "-f", "work"), rebuilt)


def test_an_edit_to_a_string_alone_is_spliced(splice):
    def source(text):
        return module(f'printf("{text}");', HEADERS, after='printf("neighbour");')

    original, rebuilt = cubin(source("old")), cubin(source("new"))
    assert describe(original)[".text.work"] == describe(rebuilt)[".text.work"]
    assert_same(splice(original, rebuilt), rebuilt)


def test_another_variable_under_the_same_code_is_spliced(splice):
    two = "__device__ int first, second;"
    original, rebuilt = (relocatable(two + kernel(f"out[i] = {name};")) for name in ("first", "second"))
    assert describe(original)[".text.work"] == describe(rebuilt)[".text.work"]
    assert_same(splice(original, rebuilt), rebuilt)


def test_constants_move_when_all_the_code_is_replaced(splice):
    original = cubin("__constant__ int a = 1, b = 2;" + kernel("out[i] = a + b;"))
    result = Elf(splice(original, cubin("__constant__ int b = 2;" + kernel("out[i] = b * n;"))))
    assert result.symbol("b").value == 0
    assert [result.contents(result.symbol(name)) for name in "ab"] == [b"\1\0\0\0", b"\2\0\0\0"]
    assert result.symbol("a", ".nv.merc.symtab").value == result.symbol("a").value


@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_state_before_linking(splice, arch):
    body = 'if (!i) printf("%d", fresh); out[i] = scale[1] + counter;'
    rebuilt = relocatable(stateful(body, HEADERS + STATE + "__device__ int fresh = 4;"), arch)
    result = splice(relocatable(stateful(), arch), rebuilt)
    assert_same(link(arch, result), link(arch, rebuilt))


@pytest.mark.parametrize("arch, alignment", [("sm_80", 128), ("sm_90", 1024), ("sm_121", 4096)])
def test_data_of_any_alignment(splice, arch, alignment):
    def source(factor):
        spaces = {"__device__": "zeros", "__constant__": "fixed", "__shared__": "tile"}
        declarations = "".join(f"{space} __align__({alignment}) float {name}[3];" for space, name in spaces.items())
        body = f"assert(n); tile[i] = zeros[n]; __syncthreads(); out[i] = tile[n] * fixed[n] * {factor};"
        return HEADERS + declarations + kernel(body)

    rebuilt = cubin(source(3), arch)
    assert_same(splice(cubin(source(2), arch), rebuilt), rebuilt)


TABLE = "static const __device__ int steps[4] = {1, 2, 3, %d};"

REFUSALS = {
    "another initialiser": (
        stateful(),
        stateful("out[i] = counter;", STATE.replace("= 5", "= 6")),
        "counter has another initialiser",
    ),
    "only a constant's initialiser": (
        stateful(),
        stateful(declarations=STATE.replace("= 7", "= 8")),
        "bias has another initialiser",
    ),
    "only a table's entry": (
        TABLE % 4 + kernel("out[i] = steps[n];"),
        TABLE % 5 + kernel("out[i] = steps[n];"),
        "or rename it",
    ),
    "another size": (
        stateful(),
        stateful("out[i] = table[7];", STATE.replace("[4]", "[8]")),
        "16 bytes in the program and 32",
    ),
    "another memory space": (
        stateful(),
        "__constant__ int counter = 5;" + kernel("out[i] = counter;"),
        "__device__ in the program",
    ),
    "managed only here": (
        stateful(),
        "__managed__ int counter = 5;" + kernel("out[i] = counter;"),
        "__managed__ in the replacement",
    ),
    "an indexed constant elsewhere": (
        stateful(),
        "__constant__ int bias = 7; __constant__ float scale[2] = {2.0f, 3.0f};" + kernel("out[i] = scale[n] + bias;"),
        "expects __constant__ bias at offset 0",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(refusal, case):
    target, replacement, reason = REFUSALS[case]
    assert reason in refusal(cubin(target), cubin(replacement))


def test_a_renamed_table_is_the_way_out(splice):
    rebuilt = cubin((TABLE % 5 + kernel("out[i] = steps[n];")).replace("steps", "new_steps"))
    result = splice(cubin(TABLE % 4 + kernel("out[i] = steps[n];")), rebuilt)
    assert_same(result, rebuilt, only="text|constant")


SHAPES = """
struct Shape { __device__ virtual float area(float x) = 0; };
struct Square : Shape { __device__ float area(float x) { return x * x; } };
struct Circle : Shape { __device__ float area(float x) { return 3 * x * x; } };
__device__ Shape *shape;
"""
MAKER = kernel("shape = n ? (Shape *)new Square : new Circle;", "make")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_121"])
def test_virtual_calls(splice, refusal, arch):
    original = cubin(SHAPES + MAKER + kernel("out[i] = shape->area(in[i]);"), arch)
    edited = kernel("out[i] = shape->area(in[i]) + n;")
    rebuilt = cubin(SHAPES + MAKER + edited, arch)
    assert_same(splice(original, rebuilt), rebuilt)
    alone = cubin(SHAPES.replace("__device__ Shape *shape;", "") + kernel("out[i] = (*(Shape **)in)->area(n);"), arch)
    assert "table of function pointers" in refusal(original, alone)
    assert "with and without -rdc" in refusal(original, relocatable(SHAPES + edited, arch))


FUNCTIONS = "".join(f"__device__ __noinline__ float {name}(float x) {{ return x + {ord(name)}; }}" for name in "fgh")
POINTER = "(*(float (**)(float))in)"
CALLS_IT = kernel(f"out[i] = {POINTER}(n);", "caller")


def test_function_pointers_in_another_order(refusal):
    def source(first, second):
        return (
            FUNCTIONS + kernel(f"((void **)out)[0] = (void *){first}; ((void **)out)[1] = (void *){second};") + CALLS_IT
        )

    assert "table of function pointers" in refusal(cubin(source("f", "g")), cubin(source("g", "h")), "-f", "work")


def test_an_address_taken_without_the_modules_table(refusal):
    """Compiled alone, the pointer is an offset in the kernel, and nothing marks it as one."""
    target = FUNCTIONS + kernel(f"{POINTER} = n ? f : g;", "setter") + CALLS_IT + kernel("original")
    assert "table of function pointers" in refusal(cubin(target), cubin(FUNCTIONS + kernel(f"{POINTER} = g;")))


def test_pointers_within_one_kernel(splice, refusal):
    def source(second, extra=""):
        return FUNCTIONS + kernel(
            f"{POINTER} = n ? f : {second}; __threadfence(); out[i] = (*(float (*volatile *)(float))in)(n){extra};"
        )

    assert_same(splice(cubin(source("g")), cubin(source("g", " + 1"))), cubin(source("g", " + 1")))
    assert "table of function pointers" in refusal(cubin(source("g")), cubin(source("h")))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_121"])
def test_virtual_calls_in_linked_code(splice, arch):
    edited = relocatable(SHAPES + MAKER + kernel("out[i] = shape->area(in[i]) + n;"), arch)
    original = link(arch, relocatable(SHAPES + MAKER + kernel("out[i] = shape->area(in[i]);"), arch))
    assert_same(splice(original, edited), link(arch, edited))


@pytest.mark.parametrize("arch", ["sm_90", "sm_121"])
@pytest.mark.parametrize(
    "space, initialiser, flags",
    [
        ("__device__", "", ()),
        ("__device__", " = {1, 2, 3, 4}", ()),
        ("__device__", "", ("-rdc=true",)),
        ("__constant__", " = {1, 2, 3, 4}", ("-rdc=true",)),
        ("__shared__", "", ("-rdc=true",)),
    ],
)
def test_a_raised_alignment(splice, arch, space, initialiser, flags):
    def compiled(alignment):
        declarations = f"{space} int count{initialiser and ' = 1'}; {space} {alignment} float v[4]{initialiser}; {space} int last{initialiser and ' = 2'};"
        return cubin(
            declarations + kernel("out[i] = v[0] + v[1] * v[2] + v[3] + count + last" + " + 1" * bool(alignment) + ";"),
            arch,
            *flags,
        )

    before, after = Elf(compiled("")), Elf(splice(compiled(""), compiled("__align__(16)")))
    v = after.symbol("v")
    assert before.symbol("v").value % 16, "the case needs a variable that starts out unaligned"
    assert v.value % 16 == 0 and after.bytes[after.sections[v.section].header_at + 48] >= 16
    assert not initialiser or after.contents(v) == before.contents(before.symbol("v"))


CHOICES = "".join(f"__device__ __noinline__ float f{n}(float x) {{ return x * {n + 2}; }}" for n in range(2))
PICKS = "__device__ float (*pick[2])(float) = {f0, f1}; __constant__ float (*fixed[2])(float) = {f1, f0};"


def picking(factor, arch, picks=PICKS):
    return cubin(CHOICES + picks + kernel(f"out[i] = (pick[n](in[i]) + fixed[i](n)) * {factor};"), arch)


@pytest.mark.parametrize("arch", ["sm_90", "sm_121"])
@pytest.mark.parametrize("factor", ["3.5f", "in[n] * in[9]"], ids=["as long", "longer"])
def test_function_pointers_in_the_data_of_a_lone_kernel(splice, arch, factor):
    rebuilt = picking(factor, arch)
    result = splice(picking("2.5f", arch), rebuilt)
    assert_same(result, rebuilt)
    for section in [".nv.global.init", ".nv.constant3"]:
        assert Elf(result).data(section) == Elf(rebuilt).data(section)
    if arch == "sm_121":
        assert pointer_relocations(result) == pointer_relocations(rebuilt)
        assert refinalized(result, arch) == refinalized(rebuilt, arch)


def pointer_relocations(path):
    elf = Elf(path)
    rows = struct.iter_unpack("<QIIq", elf.data(".nv.merc.rela.nv.global.init"))
    return sorted((at, kind, elf.symbols()[symbol].name) for at, kind, symbol, _ in rows)


def test_a_lone_kernel_gains_function_pointers(splice):
    rebuilt = picking("2.5f", "sm_121")
    result = splice(cubin(kernel("original")), rebuilt)
    assert_same(result, rebuilt)
    assert pointer_relocations(result) == pointer_relocations(rebuilt)
    assert Elf(result).data(".nv.merc.nv.global.init") == Elf(rebuilt).data(".nv.merc.nv.global.init")


def test_a_pointer_to_another_function_is_another_initialiser(refusal):
    swapped = picking("in[n] * in[9]", "sm_90", PICKS.replace("{f0, f1}", "{f1, f0}"))
    assert "pick has another initialiser" in refusal(picking("2.5f", "sm_90"), swapped)

"""What nvlink works out across files and calls, a splice must work out too. The judge is a relink."""

import struct

import pytest

from support.elf import Elf
from support.oracle import assert_same, refinalized
from support.toolkit import assemble, cubin, link, linked_files, relocatable

pytestmark = pytest.mark.portable


# ---- Calls through pointers ----

POINTER = "typedef double (*Step)(double, int);\n"
TILE = "__shared__ double tile[@]; tile[threadIdx.x] = x; __syncthreads(); x = tile[n];"


def pointer_user(body="", factor=2):
    return f"""{POINTER} extern "C" __global__ void work(Step *step, double *out, int n) {{
        double x = out[1]; {body} out[0] = step[0](x, n) * {factor}; }}"""


def pointer_maker(*bodies):
    steps = "".join(f"__device__ double step{i}(double x, int n) {{ {b} return x; }}\n" for i, b in enumerate(bodies))
    stores = "".join(f"step[{i}] = step{i};" for i in range(len(bodies)))
    return f'{POINTER}{steps} extern "C" __global__ void make(Step *step) {{ {stores} }}'


NEEDY = TILE.replace("@", "48") + "x = x * 1.2345678912345 + blockIdx.z;"


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_a_kernel_keeps_what_the_callees_of_its_pointers_need(splice, arch):
    target, edited = linked_files(arch, pointer_user(), pointer_maker(NEEDY)), pointer_user(factor=3)
    for replacement in (relocatable(edited, arch), linked_files(arch, edited)):
        assert_same(splice(target, replacement), linked_files(arch, edited, pointer_maker(NEEDY)))


def test_a_kernels_literals_keep_their_place_beside_its_callees(splice):
    before, after = (pointer_user(f"x = x * 3.14159265358979 + {term};") for term in (1, 2))
    result = splice(linked_files("sm_80", before, pointer_maker(NEEDY)), relocatable(after, "sm_80"))
    assert_same(result, linked_files("sm_80", after, pointer_maker(NEEDY)))


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_two_users_of_shared_memory_must_be_linked_together(splice, refusal, arch):
    before, after = pointer_user(TILE.replace("@", "8")), pointer_user(TILE.replace("@", "80"))
    target, relinked = linked_files(arch, before, pointer_maker(NEEDY)), linked_files(arch, after, pointer_maker(NEEDY))
    assert "link the edit with the program's other files" in refusal(target, linked_files(arch, after))
    assert_same(splice(target, relinked), relinked)

    # A callee with no shared memory is no obstacle.
    plain = pointer_maker("x += n;")
    assert_same(splice(linked_files(arch, before, plain), linked_files(arch, after)), linked_files(arch, after, plain))


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_a_kernel_that_stays_follows_the_functions_whose_address_is_taken(splice, refusal, arch):
    one, two = pointer_maker("x += n;"), pointer_maker("x += n;", NEEDY)
    target, relinked = linked_files(arch, pointer_user(), one), linked_files(arch, pointer_user(), two)
    assert_same(splice(target, relinked, "-f", "make"), relinked)
    assert "linked for another layout" in refusal(target, linked_files(arch, two))
    if arch == "sm_80":
        assert_same(splice(target, relocatable(two, arch)), relinked)
    else:
        assert refinalized(splice(target, relinked, "-f", "make"), arch) == refinalized(relinked, arch)


def test_a_function_that_was_only_called_becomes_a_pointer(splice):
    step = "__device__ double old_step(double x, int n)"
    callee = step + '{ asm volatile("bar.sync 5;"); return x + blockIdx.z; }'

    def maker(body):
        return (
            f'{POINTER}{step}; extern "C" __global__ void make(Step *step, double *x) {{ *x = old_step(1, 2); {body} }}'
        )

    result = splice(
        linked_files("sm_80", pointer_user(), callee, maker("")), relocatable(maker("*step = old_step;"), "sm_80")
    )
    assert_same(result, linked_files("sm_80", pointer_user(), callee, maker("*step = old_step;")), r"nv\.info")


def test_a_function_whose_address_is_taken_is_not_copied(refusal):
    target = linked_files(
        "sm_90", pointer_user(), pointer_maker("x += n;") + POINTER + "__device__ Step first = step0;"
    )
    edited = pointer_maker("x -= n;").replace("step[0]", "step[1]")
    assert "takes the address of _Z5step0di" in refusal(target, relocatable(edited, "sm_90"), "-f", "make")


# ---- Attributes ----

NEEDS = {
    "nothing": "",
    "the block's z": "mov.u32 a, %ctaid.z;",
    "barriers": "bar.sync 3;",
    "mbarriers": "mbarrier.init.shared.b64 [a], 3;",
    "reserved shared memory": "mov.u32 a, %reserved_smem_offset_1;",
    "sparse mma": "mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
    "{a, b}, {a, b}, {a, b}, {a, b}, a, 0;",
    "tensor memory": "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [a], 32;"
    "tcgen05.dealloc.cta_group::1.sync.aligned.b32 a, 32;",
    "a tensor load": "tcgen05.ld.sync.aligned.32x32b.x1.b32 {a}, [a];",
}


def unit(arch, head, need, rest=""):
    body = f".reg .b32 a, b; .reg .b64 p; mov.u32 a, %tid.x; mov.u32 b, %tid.y; mov.u64 p, %clock64; {NEEDS[need]}"
    text = f".version 9.0\n.target {arch}\n.address_size 64\n{head} {{ {body} st.u32 [p], a; {rest} ret; }}"
    return assemble(text, arch, "-c")


def needy_callee(arch, need):
    return unit(arch, ".visible .func callee()", need)


def needy_kernel(arch, need="nothing", rest=""):
    return unit(arch, ".extern .func callee(); .visible .entry work()", need, "call callee, ();" + rest)


@pytest.mark.parametrize(
    ("arch", "need"),
    [
        ("sm_86", "the block's z"),
        ("sm_86", "reserved shared memory"),
        ("sm_90", "mbarriers"),
        ("sm_90", "sparse mma"),
        ("sm_100a", "barriers"),
        ("sm_100a", "a tensor load"),
        ("sm_100a", "tensor memory"),
    ],
)
def test_a_kernel_inherits_from_its_callees(splice, arch, need):
    kernel, callee, edited = needy_kernel(arch), needy_callee(arch, need), needy_kernel(arch, rest="st.u32 [p + 4], b;")
    expected = link(arch, kernel, callee)
    assert_same(splice(expected, edited), link(arch, edited, callee), r"nv\.info")
    if need != "tensor memory":
        result = splice(link(arch, kernel, needy_callee(arch, "nothing")), callee, "--separate")
        given, inherited = ({a[1:] for a in Elf(result).attributes(f".nv.info.{name}")} for name in ("callee", "work"))
        assert {a for a in given if a[0] in (0x04, 0x38, 0x41, 0x4A, 0x4C, 0x50)} <= inherited
        # In a module this small nvlink forgets those two, which it passes up in larger ones.
        if need not in ("sparse mma", "a tensor load"):
            assert_same(result, expected, r"nv\.info")


@pytest.mark.parametrize("need", ["the block's z", "barriers", "mbarriers"])
@pytest.mark.parametrize("own", [False, True])
def test_only_the_callees_part_falls_away(splice, need, own):
    kernel, plain = needy_kernel("sm_86", need if own else "nothing"), needy_callee("sm_86", "nothing")
    result = splice(link("sm_86", kernel, needy_callee("sm_86", need)), plain, "--separate")
    assert_same(result, link("sm_86", kernel, plain))


def test_tensor_memory_is_not_set_up_for_nothing(refusal):
    target = link("sm_100a", needy_kernel("sm_100a"), needy_callee("sm_100a", "tensor memory"))
    assert "no longer needs it" in refusal(target, needy_callee("sm_100a", "nothing"), "--separate")


def test_a_kernel_lists_the_kernels_that_its_callees_name(splice):
    def source(child):
        return f"""__global__ void first() {{}} __global__ void second() {{}}
            __device__ void *pick() {{ return (void *){child}; }}"""

    caller = '__device__ void *pick(); extern "C" __global__ void work(void **out) { *out = pick(); }'
    result = splice(
        linked_files("sm_90", caller, source("first")), relocatable(source("second"), "sm_90"), "--separate"
    )
    assert_same(result, linked_files("sm_90", caller, source("second")), r"nv\.info\.work")


# ---- Statics ----

STATICS = """static __device__ int counter; static __constant__ int limit;
namespace { __device__ int hidden; }
static __device__ __noinline__ int next() { static int calls; return calls++; }
"""
USES = "atomicAdd(&counter, 1) + limit + hidden++ + next()"


def uses(arch):
    """A constant's offset can go into a Mercury capsule only by linking."""
    return USES if arch == "sm_90" else USES.replace("limit", "1")


def counting(name, value, declarations=STATICS):
    return f'{declarations} extern "C" __global__ void {name}(int *out) {{ *out = {value}; }}\n'


def statics_used(path, function):
    elf = Elf(path)
    symbols = elf.symbols()
    used = {symbols[row[2]] for row in struct.iter_unpack("<QIIq", elf.data(f".rela.text.{function}"))}
    return {symbol.index for symbol in used if symbol.info >> 4 == 0}


@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_a_new_static_is_not_another_files(splice, arch):
    first, other, edited = counting("first", 0, ""), counting("other", USES), counting("work", uses(arch))
    target = linked_files(arch, first, counting("work", 1, ""), other)
    # The last has the other file's name.
    replacements = [linked_files(arch, first, edited, other), relocatable(edited, arch, name="part2.cu")]
    for replacement in replacements:
        result = splice(target, replacement)
        assert len(statics_used(result, "work") - statics_used(result, "other")) == 3
        assert arch != "sm_90" or sum("limit" in symbol.name for symbol in Elf(result).symbols()) == 2


@pytest.mark.parametrize(("arch", "flags"), [("sm_90", []), ("sm_120", ["-G"])])
def test_a_part_of_a_file_finds_that_files_statics(splice, arch, flags):
    """Under any name, though only its sibling used them, and again in the result."""
    own = counting("sibling", USES) + counting("work", 1, "")
    result = linked_files(arch, counting("before", USES), own, counting("after", USES), flags=flags)
    for factor in (2, 3):
        result = splice(
            result, relocatable(counting("work", f"{factor} * ({uses(arch)})"), arch, *flags, name="mine.cu")
        )
        assert statics_used(result, "work") == statics_used(result, "sibling")
        assert sum("limit" in symbol.name for symbol in Elf(result).symbols()) == 3


def test_a_file_of_templates_is_told_by_hints_that_agree(splice, refusal):
    def source(value, declarations="static __device__ int counter;"):
        return f"""{declarations} template <int N> __global__ void work(int *out) {{ *out = {value}; }}
            template __global__ void work<1>(int *);"""

    target = linked_files("sm_90", source(1, ""), counting("other", USES))
    assert "could be any of several" in refusal(target, relocatable(source("counter++"), "sm_90", name="part1.cu"))
    result = splice(target, relocatable(source("counter++"), "sm_90", name="mine.cu"))
    assert len(statics_used(result, "_Z4workILi1EEvPi") - statics_used(result, "other")) == 1


def test_an_inline_function_from_another_file_is_no_edit(splice):
    inline = "inline __device__ int bump(int *p) { return atomicAdd(p, 1); }"
    other, edited = counting("other", "bump(out)", inline), counting("work", "bump(out) * 3", inline)
    target = linked_files("sm_90", other, counting("work", "bump(out) * 5", inline), flags=["-G"])
    result = splice(target, relocatable(edited, "sm_90", "-G"))
    assert_same(result, linked_files("sm_90", other, edited, flags=["-G"]), r"^\.text|callgraph")


# ---- The wait of a dependent launch ----


def test_a_wait_in_a_callee_must_stay(splice, refusal):
    def source(in_callee, in_kernel):
        return f"""__device__ int fetch(int *p) {{ {in_callee} return *p; }}
            extern "C" __global__ void work(int *out) {{ {in_kernel} out[1] = fetch(out); }}"""

    wait = "cudaGridDependencySynchronize();"
    target, moved = cubin(source(wait, ""), "sm_90", "-G"), cubin(source("", wait), "sm_90", "-G")
    assert "keep the wait" in refusal(target, cubin(source("", ""), "sm_90", "-G"))
    assert "keep the wait" in refusal(target, moved, "--separate", "-f", "fetch")
    assert_same(splice(target, moved), moved, r"^\.text")


# ---- Data that changes no code ----


def test_a_raised_alignment_is_applied(splice):
    def source(alignment, value):
        return f"""__device__ char odd[3]; __device__ __align__({alignment}) char line[256];
            extern "C" __global__ void user(char **out) {{ out[0] = odd; out[1] = line; }}
            extern "C" __global__ void work(int *out) {{ *out = {value}; }}"""

    for value in (1, 2):
        result = Elf(splice(cubin(source(1, 1), "sm_90"), cubin(source(256, value), "sm_90")))
        assert result.symbol("line").value % 256 == 0
        assert struct.unpack_from("<Q", result.bytes, result.by_name[".nv.global"].header_at + 48) == (256,)


def test_an_empty_string_is_a_string_like_any_other(splice):
    def source(*texts):
        return "#include <cstdio>\n" + counting("work", "+".join(f'printf("{text}")' for text in texts), "")

    for before, after in [(["ab"], [""]), ([""], ["ab", ""])]:
        result = splice(linked_files("sm_90", source(*before)), relocatable(source(*after), "sm_90"))
        assert_same(result, linked_files("sm_90", source(*after)), r"text")

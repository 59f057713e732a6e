"""A spliced device function equals a relink."""

import pytest

from support.kernels import CALLER, HELPERS, helper, kernel
from support.oracle import assert_same, describe, refinalized, resources
from support.toolkit import assemble, cubin, link, ptx, relocatable

pytestmark = pytest.mark.portable

BYSTANDER = kernel("original", "bystander")


def program(arch, *sources, caller=CALLER + BYSTANDER):
    return link(arch, *(relocatable(source, arch) for source in (caller, *sources)))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_121"])
@pytest.mark.parametrize("edit", [name for name in HELPERS if name != "original"])
def test_edit_equals_a_relink(splice, arch, edit):
    result = splice(program(arch, helper()), relocatable(helper(edit), arch), "--separate")
    assert_same(result, program(arch, helper(edit)))
    if arch == "sm_121":
        assert refinalized(result, arch) == refinalized(program(arch, helper(edit)), arch)


def test_needs_rise_through_a_chain_of_calls(splice):
    middle = "__device__ float helper(float); __device__ float middle(float x) { return helper(x) * helper(x + 1); }"
    caller = CALLER.replace("helper", "middle")
    before = program("sm_90", middle, helper(), caller=caller)
    for edit, need in [("more registers", "REG"), ("stack frame", "STACK")]:
        result = splice(before, relocatable(helper(edit), "sm_90"), "--separate")
        assert_same(result, program("sm_90", middle, helper(edit), caller=caller))
        assert resources(result)[need] > resources(before)[need] + 50


@pytest.mark.parametrize("edit", ["float division", "stack frame", "printf", "recursion"])
def test_what_only_the_old_body_needed_goes(splice, edit):
    result = splice(program("sm_80", helper(edit)), relocatable(helper(), "sm_80"), "--separate")
    assert_same(result, program("sm_80", helper()))


def test_barriers_rise_in_the_old_abi(splice):
    def compiled(source):
        return assemble(ptx(source, "compute_80", "-rdc=true").read_text(), "sm_80", "-c", cuda12=True)

    target = assemble(
        ptx(helper().replace("__device__", "__device__ __noinline__") + CALLER, "compute_80", "-G").read_text(),
        "sm_80",
        "-g",
        cuda12=True,
    )
    result = splice(target, compiled(helper("barriers")), "--separate")
    assert describe(result)["section .text.work"][1] >> 20 == 4


@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_many_at_once_before_and_after_linking(splice, arch):
    def functions(step):
        return "".join(
            f"__device__ float f{i}(float x) {{ return x * {i + step}.5f + {step} * x * x; }}\n" for i in range(12)
        )

    caller = "".join(f"__device__ float f{i}(float);" for i in range(12)) + kernel(
        "out[i] = " + "+".join(f"f{i}(in[i])" for i in range(12)) + ";"
    )
    new = relocatable(functions(3), arch)
    assert_same(splice(relocatable(functions(0), arch), new, "--separate"), new)
    assert_same(
        splice(program(arch, functions(0), caller=caller), new, "--separate"),
        program(arch, functions(3), caller=caller),
    )


def test_an_indirect_caller_rises_too(splice):
    caller = "__device__ float helper(float); __device__ float (*pick)(float) = helper;" + kernel(
        "out[i] = pick(in[i]);"
    )
    result = splice(
        program("sm_90", helper(), caller=caller), relocatable(helper("more registers"), "sm_90"), "--separate"
    )
    assert_same(result, program("sm_90", helper("more registers"), caller=caller))


CONSTANTS = "__constant__ float weights[4] = {1, 2, 3, 4};\n" + CALLER.replace("+ n", "+ weights[1]")

OFFSETS = {
    "the program's constant": ("return x * weights[2] + weights[(int)x & 3];", "extern __constant__ float weights[4];"),
    "a new constant": ("return x * own[1];", "__constant__ float own[2] = {5, 6};"),
    "a literal": ("return x * 1.2345678912345;", ""),
    "a jump table": (
        "switch ((int)x) { case 0: return __expf(x); case 1: return x * x; case 2: return __logf(x); case 3: return __sinf(x); case 4: return __cosf(x); case 5: return -x; } return x;",
        "",
    ),
    "shared memory": ("__shared__ float tile[32]; tile[threadIdx.x] = x; __syncthreads(); return tile[3];", ""),
    "dynamic shared memory": (
        "__shared__ float tile[5]; extern __shared__ float rest[]; tile[threadIdx.x] = x; rest[2] = tile[1]; return rest[threadIdx.x];",
        "",
    ),
}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("case", OFFSETS)
def test_offsets_are_resolved(splice, arch, case):
    result = splice(program(arch, helper(), caller=CONSTANTS), relocatable(helper(*OFFSETS[case]), arch), "--separate")
    assert_same(result, program(arch, helper(*OFFSETS[case]), caller=CONSTANTS))


@pytest.mark.parametrize("case", ["the program's constant", "a jump table"])
def test_offsets_that_a_capsule_holds_too_are_left_to_nvlink(refusal, case):
    message = refusal(program("sm_121", helper(), caller=CONSTANTS), relocatable(helper(*OFFSETS[case])), "--separate")
    assert "Mercury capsule" in message and "cubinshim build" in message


def test_shared_memory_beside_the_kernels_own_needs_a_link(splice, refusal):
    caller = "__device__ float helper(float);" + kernel(
        "__shared__ float own[64]; own[i] = in[i]; __syncthreads(); out[i] = helper(own[5]);"
    )
    edited = helper(*OFFSETS["shared memory"])
    target, relinked = program("sm_90", helper(), caller=caller), program("sm_90", edited, caller=caller)
    assert "link it first" in refusal(target, relocatable(edited, "sm_90"), "--separate")
    assert "replace work too" in refusal(target, relinked, "--separate", "-f", "helper")
    assert_same(splice(target, relinked), relinked)


def test_without_separate_the_kernels_are_named(refusal):
    message = refusal(program("sm_90", helper()), relocatable(helper("longer"), "sm_90"))
    assert "`separate`" in message and message.rstrip().endswith("replace the kernels: work")


def one_file(body):
    return (
        helper(body).replace("__device__ float helper", "__device__ __noinline__ float helper")
        + CALLER
        + kernel("out[i] = helper(n);", "second")
    )


@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_callers_in_the_same_file_are_replaced_with_it(splice, refusal, arch):
    target, edited = link(arch, relocatable(one_file("original"), arch)), relocatable(one_file("stack frame"), arch)
    assert "replace the kernels" in refusal(target, edited, "-f", "helper")
    assert_same(splice(target, edited), link(arch, edited))


def test_one_caller_alone_gets_a_copy_of_its_own(splice):
    target, edited = (
        link("sm_90", relocatable(one_file("original"), "sm_90")),
        relocatable(one_file("stack frame"), "sm_90"),
    )
    result = splice(target, edited, "-f", "work")
    assert resources(result, "work") == resources(link("sm_90", edited), "work")
    assert resources(result, "second") == resources(target, "second")
    assert b"_Z6helperf$copy" in result.read_bytes()


def test_a_function_that_exists_only_as_copies(refusal):
    message = refusal(cubin(one_file("original")), relocatable(helper("longer")), "--separate")
    assert "only as copies inside kernels; replace the kernels instead: second, work" in message


def test_a_function_that_was_inlined(refusal):
    message = refusal(cubin(helper() + CALLER), relocatable(helper("longer")), "--separate")
    assert "that was inlined" in message and message.endswith("among: work\n")


def test_a_function_that_was_cloned(refusal):
    def text(name):
        return (
            ptx(helper() + CALLER, "compute_90", "-rdc=true", "-Xcicc", "-O0").read_text().replace("_Z6helperf", name)
        )

    message = refusal(
        link("sm_90", assemble(text("_Z6helperf$1"), "sm_90", "-c")),
        relocatable(helper("longer"), "sm_90"),
        "--separate",
    )
    assert "made a clone of it for its callers; replace the kernels instead: work" in message


def test_a_kernels_register_cap_holds(refusal):
    target = link("sm_90", relocatable(CALLER, "sm_90", "-maxrregcount=32"), relocatable(helper(), "sm_90"))
    assert "-maxrregcount=32" in refusal(target, relocatable(helper("more registers"), "sm_90"), "--separate")


def test_another_signature(refusal):
    target = program(
        "sm_90", 'extern "C" __device__ float helper(float x) { return x; }', caller='extern "C" ' + CALLER
    )
    replacement = relocatable('extern "C" __device__ float helper(float x, double y) { return x * y; }', "sm_90")
    assert "keep the signature" in refusal(target, replacement, "--separate")


def test_a_callee_that_the_program_lacks(refusal):
    replacement = relocatable(helper("return absent(x);", "__device__ float absent(float);"), "sm_90")
    assert "does not have; define it" in refusal(program("sm_90", helper()), replacement, "--separate")


def test_mbarriers_are_summed(splice):
    init = 'asm volatile("mbarrier.init.shared.b64 [%0], 3;" ::"r"((int)x + @));'
    caller = "__device__ float helper(float);" + kernel(
        "float x = in[0];" + init.replace("@", "0") + "out[i] = helper(x);"
    )
    one, two = (
        helper(init.replace("@", "8") + "return x;"),
        helper(init.replace("@", "8") + init.replace("@", "16") + "return x;"),
    )
    assert_same(
        splice(program("sm_90", one, caller=caller), relocatable(two, "sm_90"), "--separate"),
        program("sm_90", two, caller=caller),
    )

"""A spliced kernel equals a rebuild of the edited source, or the splice is refused."""

import pytest

from support.elf import Elf, code_id
from support.kernels import EDITS, kernel, module
from support.oracle import assert_same, describe, disassembly, refinalized, resources
from support.toolkit import assemble, cubin, cubin_of_cuda_12, link, relocatable, run

pytestmark = pytest.mark.portable

SIBLINGS = {"sm_100": "sm_103", "sm_120": "sm_121", "sm_121": "sm_121"}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120", "sm_121"])
@pytest.mark.parametrize("edit", EDITS)
def test_edit_equals_a_rebuild(splice, arch, edit):
    original, rebuilt = cubin(module(), arch), cubin(module(edit), arch)
    result = splice(original, cubin(kernel(edit), arch))
    assert_same(result, rebuilt)
    assert disassembly(result) == disassembly(rebuilt)
    if arch in SIBLINGS:
        assert refinalized(result, SIBLINGS[arch]) == refinalized(rebuilt, SIBLINGS[arch])
    assert_same(splice(result, original), original)


def test_the_edits_are_what_their_names_say():
    def usage(edit):
        return resources(cubin(module(edit), "sm_90"))

    def parts(edit):
        return describe(cubin(module(edit), "sm_90"))

    assert (
        len(parts("shorter")[".text.work"]) < len(parts("original")[".text.work"]) < len(parts("longer")[".text.work"])
    )
    assert (
        usage("more registers")["REG"] > 80
        and usage("stack frame")["STACK"] >= 192
        and usage("shared memory")["SHARED"] >= 2560
    )
    assert "INDIRECT_BRANCH_TARGETS" in str(parts("jump table")[".nv.info.work"])
    assert ".nv.constant2.work" in parts("jump table")
    assert sum("slowpath" in str(row) and ".text.work" in row for row in parts("float division")[".symtab"]) == 1
    assert "EIATTR_NUM_BARRIERS Format: EIFMT_BVAL Value: 0x4" in str(parts("barriers")[".nv.info.work"])


def test_the_oracles_notice_a_wrong_splice(splice, tmp_path):
    rebuilt = cubin(module("longer"), "sm_100")
    with pytest.raises(AssertionError):
        assert_same(cubin(module(), "sm_100"), rebuilt)
    wrong = Elf(splice(cubin(module(), "sm_100"), rebuilt))
    wrong.put(wrong.by_name[".nv.capmerc.text.work"].offset, "<I", wrong.by_name[".text.before"].index).save(
        tmp_path / "wrong.cubin"
    )
    with pytest.raises(AssertionError):
        assert refinalized(tmp_path / "wrong.cubin", "sm_103") == refinalized(rebuilt, "sm_103")


@pytest.mark.parametrize(
    "arch", ["sm_75", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_100f", "sm_103", "sm_110", "sm_120f", "sm_121a"]
)
def test_other_architectures(splice, arch):
    rebuilt = cubin(module("jump table"), arch)
    assert_same(splice(cubin(module(), arch), rebuilt), rebuilt)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_90a", "sm_100"])
@pytest.mark.parametrize("edit", ["jump table", "float division", "barriers", "shared memory"])
def test_cubins_from_cuda_12(splice, arch, edit):
    def compiled(source):
        return cubin_of_cuda_12(source, arch)

    assert Elf(compiled(module())).bytes[8] == (8 if arch == "sm_100" else 7)
    assert_same(splice(compiled(module()), compiled(kernel(edit))), compiled(module(edit)))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_121"])
@pytest.mark.parametrize("edit", ["longer", "jump table", "float division", "shared memory"])
def test_relocatable_and_linked(splice, arch, edit):
    original, rebuilt = relocatable(module(), arch), relocatable(module(edit), arch)
    result = splice(original, rebuilt)
    assert_same(result, rebuilt)
    assert_same(link(arch, result), link(arch, rebuilt))
    assert_same(splice(link(arch, original), link(arch, rebuilt)), link(arch, rebuilt))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("edit", ["stack frame", "jump table", "float division", "shared memory"])
def test_a_relocatable_kernel_is_linked_into_a_finished_module(splice, arch, edit):
    result = splice(link(arch, relocatable(module(), arch)), relocatable(kernel(edit), arch))
    assert_same(result, link(arch, relocatable(module(edit), arch)))


@pytest.mark.parametrize("flag", ["-lineinfo", "-G"])
@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_debug_builds_keep_their_neighbours_lines(splice, arch, flag):
    rebuilt = cubin(module("float division"), arch, flag)
    result = splice(cubin(module(), arch, flag), rebuilt)
    assert_same(result, rebuilt)
    assert disassembly(result) == disassembly(rebuilt)
    elf = Elf(result)
    table = next(name for name in elf.by_name if name in (".rel.debug_line", ".rela.debug_line"))
    size = 24 if table.startswith(".rela") else 16
    described = {
        elf.symbols()[int.from_bytes(elf.data(table)[at + 12 : at + 16], "little")].name
        for at in range(0, elf.by_name[table].size, size)
    }
    assert described == {"before", "after"}


def test_several_kernels_at_once(splice):
    rebuilt = cubin(module("float division", after="jump table"))
    assert_same(splice(cubin(module()), rebuilt), rebuilt)


def test_only_the_named_kernel(splice):
    result = splice(cubin(module()), cubin(module("float division", after="jump table")), "-f", "work")
    assert_same(result, cubin(module("float division")))


def test_plain_code_fits_an_arch_specific_target(splice):
    assert_same(splice(cubin(module(), "sm_90a"), cubin(kernel("longer"), "sm_90")), cubin(module("longer"), "sm_90a"))


def test_tensor_memory_is_added_to_a_module_without_it(splice):
    body = """__shared__ unsigned slot;
        asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" ::"r"((unsigned)__cvta_generic_to_shared(&slot)));
        asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" ::"r"(slot));"""
    rebuilt = cubin(module(body), "sm_100a")
    result = splice(cubin(module(), "sm_100a"), cubin(kernel(body), "sm_100a"))
    assert_same(result, rebuilt)
    assert Elf(result).data(".nv.compat") == Elf(rebuilt).data(".nv.compat")


def entry(directive="", body=""):
    return f".version 9.0\n.target sm_90\n.address_size 64\n.visible .entry work() {directive}\n{{\n{body}\nret;\n}}\n"


def in_cuda(target="", replacement="", **options):
    return lambda: (
        cubin(kernel("original", attributes=target), "sm_90"),
        cubin(kernel("shorter", attributes=replacement, **options), "sm_90"),
    )


def in_ptx(target, replacement):
    return lambda: (assemble(entry(target), "sm_90"), assemble(entry(replacement, "membar.gl;"), "sm_90"))


REFUSALS = {
    "another architecture": (
        lambda: (cubin(module(), "sm_120"), cubin(kernel("shorter"), "sm_121")),
        "rebuild with -arch=sm_120",
    ),
    "an `a` replacement": (lambda: (cubin(module(), "sm_90"), cubin(kernel("shorter"), "sm_90a")), "built for sm_90a"),
    "another ABI": (
        lambda: (assemble(entry(), "sm_90", cuda12=True), assemble(entry("", "membar.gl;"), "sm_90")),
        "CUDA 12 toolkit",
    ),
    "finished code for a relocatable module": (lambda: (relocatable(module()), cubin(kernel("shorter"))), "-rdc=true"),
    "one more parameter": (in_cuda(signature="float *out, const float *in, int n, int m"), "(8@0, 8@8, 4@16, 4@20)"),
    "a wider parameter": (in_cuda(signature="float *out, const float *in, long n"), "keep the parameter list"),
    "swapped parameters": (in_cuda(signature="int n, float *out, const float *in"), "keep the parameter list"),
    "a new thread limit": (in_cuda("", "__launch_bounds__(256)"), "thread limit is 256"),
    "a lower thread limit": (in_cuda("__launch_bounds__(512)", "__launch_bounds__(256)"), "up to 512"),
    "a cluster shape": (in_cuda("", "__cluster_dims__(2, 1, 1)"), "cluster shape is 2x1x1"),
    "another required block size": (in_ptx(".reqntid 128", ".reqntid 256"), "required block size is 256x1x1"),
    "no required block size": (in_ptx(".reqntid 128", ""), "required block size is none"),
    "explicit clusters": (in_ptx("", ".explicitcluster"), "launched as clusters"),
    "a cluster limit": (in_ptx(".maxclusterrank 8", ".maxclusterrank 2"), "only 2 blocks"),
    "no wait for the previous kernel": (
        lambda: (assemble(entry("", "griddepcontrol.wait;"), "sm_90"), assemble(entry(), "sm_90")),
        "keep the wait",
    ),
    "a device function for a kernel": (
        lambda: (cubin(module()), relocatable('extern "C" __device__ void work() {}')),
        "it is a kernel in the program",
    ),
    "no difference": (lambda: (cubin(module()), cubin(kernel("original"))), "no difference"),
    "no namesake": (lambda: (cubin(module()), cubin(kernel("shorter", name="wrok"))), "did you mean work?"),
    "ptxas -ewp": (lambda: (assemble(entry(), "sm_90", "-ewp"), assemble(entry("", "membar.gl;"), "sm_90")), "-ewp"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(refusal, case):
    files, reason = REFUSALS[case]
    assert reason in refusal(*files())


def test_a_higher_thread_limit_is_accepted(splice):
    target, replacement = in_cuda("__launch_bounds__(256)", "__launch_bounds__(512)")()
    assert_same(splice(target, replacement), replacement)


def test_exact_size(splice, refusal):
    assert "drop exact_size" in refusal(cubin(module()), cubin(kernel("longer")), "--exact-size")
    same_size = "out[i] = in[i] * 3.0f + in[(i + 1) % 128] * 0.5f + n;"
    assert_same(splice(cubin(module()), cubin(kernel(same_size)), "--exact-size"), cubin(module(same_size)))


def test_one_refused_kernel_refuses_the_file(refusal):
    assert "work not replaced" in refusal(
        cubin(module()), cubin(module("shorter", after="longer", signature="float *out"))
    )


@pytest.mark.parametrize(
    "damage",
    ["function attribute", "module attribute", "compatibility record", "section", "unwind record", "program header"],
)
def test_content_that_is_not_understood(refusal, tmp_path, damage):
    elf = Elf(cubin(kernel("jump table")))
    first = {name: next(elf.attributes(name))[0] for name in (".nv.info.work", ".nv.info", ".nv.compat")}
    at, value = {
        "function attribute": (first[".nv.info.work"] + 1, 0x02),
        "module attribute": (first[".nv.info"] + 1, 0x7E),
        "compatibility record": (first[".nv.compat"] + 1, 0x7E),
        "section": (elf.bytes.index(b"\0.nv.constant2.work") + len("\0.nv.constant"), ord("7")),
        "unwind record": (elf.by_name[".debug_frame"].offset, 0),
        "program header": (len(elf.bytes) - 8, 64),
    }[damage]
    message = refusal(cubin(module()), elf.put(at, "<B", value).save(tmp_path / "odd.cubin"))
    assert "not understood" in message or "is not the program's" in message


def many_kernels(numbers, value):
    entry = ".visible .entry k{}(.param .u64 out) {{ .reg .u64 at; ld.param.u64 at, [out]; st.global.u32 [at], {}; ret; }}\n"
    return ".version 9.0\n.target sm_75\n.address_size 64\n" + "".join(entry.format(i, value) for i in numbers)


@pytest.mark.plain
def test_extended_section_numbering(splice):
    target, edit = assemble(many_kernels(range(13200), 1), "sm_121"), assemble(many_kernels([7], 2), "sm_121")
    result = splice(target, edit)
    assert len(Elf(result).sections) > 0xFF00 and code_id(result, "k7") == code_id(edit, "k7")
    for name, expected in [("k7", edit), ("k13199", target), ("k0", target)]:
        assert run("cuobjdump", "-sass", "-fun", name, result) == run("cuobjdump", "-sass", "-fun", name, expected)

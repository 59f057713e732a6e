"""Cubins that a library assembles at run time. tests/gpu/test_cublas_kernels.py has the real ones."""

import pytest

from support.assembled import assembled
from support.elf import Elf, code_id
from support.kernels import EDITS, STATE, kernel, module, stateful
from support.oracle import assert_same, refinalized
from support.programs import cubinshim, functions_in
from support.toolkit import cubin, cubin_of_cuda_12, relocatable

pytestmark = pytest.mark.portable

ARCHITECTURES = pytest.mark.parametrize("arch", ["sm_90", "sm_121"])


def compiled(arch):
    """sm_90 in the old ABI, as cuBLAS has it."""
    source = kernel("original")
    return cubin_of_cuda_12(source, arch) if arch == "sm_90" else cubin(source, arch)


@pytest.fixture
def target(tmp_path, arch):
    return assembled(compiled(arch), tmp_path / "assembled.cubin")


@ARCHITECTURES
def test_it_is_read_and_packed_as_it_was(tmp_path, target, arch):
    assert functions_in(target) == functions_in(compiled(arch))
    cubinshim("unpack", target, "-o", tmp_path / "parts")
    cubinshim("pack", tmp_path / "parts", "-o", tmp_path / "packed.cubin")
    assert (tmp_path / "packed.cubin").read_bytes() == target.read_bytes()

    next((tmp_path / "parts").glob("*.text.work.bin")).write_bytes(
        Elf(longer := cubin(kernel("longer"), arch)).data(".text.work")
    )
    cubinshim("pack", tmp_path / "parts", "-o", tmp_path / "packed.cubin")
    assert code_id(tmp_path / "packed.cubin") == code_id(longer)
    assert Elf(tmp_path / "packed.cubin").data(".nv.info.work") == Elf(target).data(".nv.info.work")


@ARCHITECTURES
@pytest.mark.parametrize("edit", EDITS)
def test_a_splice_equals_the_replacement_compiled_alone(splice, target, arch, edit):
    result, alone = splice(target, cubin(module(edit), arch)), cubin(kernel(edit), arch)
    assert_same(result, alone)
    if arch == "sm_121":
        assert refinalized(result, arch) == refinalized(alone, arch)


@pytest.mark.parametrize("arch", ["sm_90"])
def test_sm_90a_code_fits(splice, target):
    assert code_id(splice(target, edit := cubin(kernel("longer"), "sm_90a"))) == code_id(edit)


@ARCHITECTURES
def test_the_replacement_brings_its_variables(splice, target, arch):
    result = Elf(splice(target, cubin(stateful(), arch)))
    assert result.contents(result.symbol("counter")) == (5).to_bytes(4, "little")
    assert result.data(".nv.constant3") == Elf(cubin(STATE + kernel("shorter"), arch)).data(".nv.constant3")


@ARCHITECTURES
def test_an_assembled_replacement(tmp_path, splice, target, arch):
    edit = assembled(cubin(kernel("longer"), arch), tmp_path / "edit.cubin")
    assert functions_in(splice(target, edit)) == functions_in(edit)


@pytest.mark.parametrize("arch", ["sm_121"])
def test_refusals(tmp_path, refusal, target, arch):
    assert "keep the parameter list" in refusal(target, cubin(kernel("shorter", signature="float *out")))
    assert "rebuild with -arch=sm_121" in refusal(target, cubin(kernel("shorter"), "sm_90"))
    assert "without -rdc" in refusal(target, relocatable(kernel("shorter")))
    with_data = assembled(compiled(arch), tmp_path / "with-data.cubin", with_data=True)
    assert "was not made by ptxas or nvlink" in refusal(with_data, cubin(kernel("shorter")))


@pytest.mark.parametrize("arch", ["sm_121"])
def test_code_that_no_symbol_claims(tmp_path, target):
    elf = Elf(target)
    damaged = elf.put(elf.symbol("work").at + 8, "<Q", 16).save(tmp_path / "damaged.cubin")
    assert "names no symbol of its own" in cubinshim("inspect", damaged, status=2).stderr

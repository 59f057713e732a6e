"""What NVIDIA's loader makes of the symbol fix (docs/gb10.md)."""

import pytest
from loading import ACCEPTED, ALLOCATES_TENSOR_MEMORY, lazy_and_eager, relabelled

from support.errors import INVALID_IMAGE, NOT_FOUND
from support.kernels import kernel, module
from support.programs import cubinshim
from support.toolkit import cubin, fatbin, link, relocatable

pytestmark = pytest.mark.chips(121)

SOURCE = module("shared memory")


@pytest.fixture(autouse=True)
def needs_sm_12x(gpu):
    if gpu.sm // 10 != 12:
        pytest.skip("the fix is for sm_12x")


def outcome(gpu, image, **settings):
    """What the kernel computes and, on the simulated GPU, what was submitted for it."""
    result = gpu.scenario("once", image, **settings)
    assert not gpu.simulated or len(gpu.launches) == 1
    return result, gpu.launches if gpu.simulated else None


def fixed(gpu, image, *flags):
    output = gpu.directory / f"fixed-{image.name}"
    assert "now global" in cubinshim("fix-symbols", image, *flags, "-o", output).stdout
    return output


@lazy_and_eager
@pytest.mark.parametrize(
    "make",
    [
        lambda arch: cubin(SOURCE, "sm_120"),
        lambda arch: link(arch, relocatable(SOURCE, arch)),
        lambda arch: link(arch, relocatable(kernel("original"), arch)),
        lambda arch: fatbin(SOURCE, ["sm_90", arch]),
    ],
    ids=["whole-program", "linked", "linked, with no data", "fatbin"],
)
def test_a_fixed_file_loads_and_launches_as_the_original(gpu, make, loading):
    original, settings = make(gpu.arch), {"shim": False, "CUDA_MODULE_LOADING": loading}
    assert gpu.scenario("stages", fixed(gpu, original), **settings) == ACCEPTED
    assert outcome(gpu, fixed(gpu, original), **settings) == outcome(gpu, original, **settings)


@lazy_and_eager
def test_always_loads_the_fixed_image_and_launches_as_the_original(gpu, loading):
    original, settings = cubin(SOURCE, gpu.arch), {"fix_smem": "always", "CUDA_MODULE_LOADING": loading}
    assert gpu.scenario("stages", original, **settings) == ACCEPTED
    # The shim falls back to the original when the fixed image is refused, so only its log tells the two apart.
    assert "CUDA_ERROR" not in gpu.log
    for call in ("cuModuleLoadData", "cuLibraryLoadData"):
        assert f"{call}: loading with the reserved shared-memory symbols defined: it loaded" in gpu.log
    assert outcome(gpu, original, **settings) == outcome(gpu, original, shim=False)


@lazy_and_eager
def test_always_on_top_of_a_splice(gpu, loading):
    rebuilt = outcome(gpu, cubin(module("shared memory", after="original"), gpu.arch), shim=False)
    gpu.patch(cubin(kernel("shared memory"), gpu.arch))
    original = cubin(module(after="original"), gpu.arch)
    assert outcome(gpu, original, fix_smem="always", CUDA_MODULE_LOADING=loading) == rebuilt
    assert "symbols defined: it loaded" in gpu.log and "CUDA_ERROR" not in gpu.log


def test_shn_abs_is_refused_until_it_is_mended(gpu):
    absolute = fixed(gpu, cubin(SOURCE, gpu.arch), "--shndx", "0xfff1")
    assert INVALID_IMAGE in gpu.scenario("stages", absolute, shim=False).values()
    assert gpu.scenario("stages", fixed(gpu, absolute), shim=False) == ACCEPTED
    assert gpu.scenario("stages", absolute, fix_smem="always") == ACCEPTED


def test_the_500_on_tcgen05_does_not_come_from_the_symbols(gpu):
    gpu.needs_simulator()
    assert gpu.scenario("stages", relabelled(gpu, "shared memory"), shim=False) == ACCEPTED
    for image in (tensor := relabelled(gpu, ALLOCATES_TENSOR_MEMORY), fixed(gpu, tensor)):
        answers = gpu.scenario("stages", image, shim=False, CUDA_MODULE_LOADING="LAZY")
        assert (answers["cuModuleLoadData"], answers["cuKernelGetFunction"]) == (NOT_FOUND, NOT_FOUND)

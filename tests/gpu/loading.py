"""What the tests of the driver's loader share."""

import pytest

from support.elf import Elf
from support.kernels import kernel
from support.toolkit import cubin

lazy_and_eager = pytest.mark.parametrize("loading", ["LAZY", "EAGER"])

# What the scenario `stages` gives for an image that every call accepts.
ACCEPTED = dict.fromkeys(
    ["cuModuleLoadData", "cuModuleGetFunction", "cuLibraryLoadData", "cuLibraryGetKernel", "cuKernelGetFunction"], 0
)

ALLOCATES_TENSOR_MEMORY = """
    __shared__ unsigned slot;
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" :: "r"((unsigned)__cvta_generic_to_shared(&slot)));"""
SM_IN_HEADER = 49  # the second byte of e_flags


def relabelled(gpu, body):
    """A kernel that is compiled for sm_100a, in a cubin that claims to be for this GPU."""
    return Elf(cubin(kernel(body), "sm_100a")).put(SM_IN_HEADER, "<B", gpu.sm).save(gpu.directory / "relabelled.cubin")

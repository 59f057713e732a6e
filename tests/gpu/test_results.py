"""A spliced program computes what a rebuilt one does."""

import pytest
from applications import application
from loading import lazy_and_eager

from support.kernels import CALLER, EDITS, HELPERS, STATE, helper, kernel, module, stateful
from support.programs import cubinshim
from support.toolkit import cubin, fatbin, link, relocatable


def compare_on_the_driver(gpu, original, rebuilt, **settings):
    spliced = gpu.scenario("once", original, **settings)
    assert " replaced (" in gpu.log
    expected, before = (gpu.scenario("once", image, shim=False) for image in (rebuilt, original))
    assert str(spliced) == str(expected) != str(before)


@lazy_and_eager
@pytest.mark.parametrize("edit", EDITS)
def test_driver_api(gpu, edit, loading):
    gpu.patch(cubin(kernel(edit), gpu.arch))
    compare_on_the_driver(gpu, cubin(module(), gpu.arch), cubin(module(edit), gpu.arch), CUDA_MODULE_LOADING=loading)


@lazy_and_eager
@pytest.mark.parametrize("edit", EDITS)
def test_runtime_api(gpu, edit, loading):
    original, rebuilt = (application(module(body), f"-arch={gpu.arch}") for body in ("original", edit))
    gpu.patch(cubin(kernel(edit), gpu.arch))
    assert (
        gpu.run(original, CUDA_MODULE_LOADING=loading) == gpu.run(rebuilt, shim=False) != gpu.run(original, shim=False)
    )


def test_a_cubin_of_the_familys_first_architecture(gpu):
    """As on GB10, which mostly runs sm_120 code."""
    arch = f"sm_{max(75, gpu.sm // 10 * 10)}"
    gpu.patch(cubin(kernel("shared memory"), arch))
    compare_on_the_driver(gpu, fatbin(module(), [arch]), fatbin(module("shared memory"), [arch]))


@pytest.mark.parametrize(
    "body, declarations",
    [
        ("out[i] = counter * 3 + bias + scale[0];", STATE),
        ("out[i] = fresh[i & 1] + counter;", STATE + "__device__ float fresh[2] = {4, 9};"),
        ("out[i] = extra[i & 1] + bias;", STATE + "__constant__ float extra[2] = {4, 9};"),
        ("assert(n > 0); out[i] = sinf(in[i] * 1e6f);", "#include <cassert>\n" + STATE),
    ],
    ids=["existing", "new variable", "new constant", "assert and a table"],
)
def test_module_state(gpu, body, declarations):
    rebuilt = cubin(stateful(body, declarations), gpu.arch)
    original = cubin(stateful(), gpu.arch)
    (gpu.directory / "edit.cu").write_text(stateful(body, declarations))
    cubinshim("build", gpu.directory / "edit.cu", "--against", original, "-f", "work", "-o", gpu.patches / "edit.cubin")
    compare_on_the_driver(gpu, original, rebuilt)


def test_a_managed_variable(gpu):
    original, rebuilt = (
        application("__managed__ int m = 4;" + kernel(f"out[i] = m * {by};"), f"-arch={gpu.arch}") for by in (3, 5)
    )
    gpu.patch(cubin("__managed__ int m = 4;" + kernel("out[i] = m * 5;"), gpu.arch))
    assert gpu.run(original) == gpu.run(rebuilt, shim=False) != gpu.run(original, shim=False)


def test_an_added_printf(gpu):
    gpu.patch(cubin("#include <cstdio>\n" + kernel('if (i == 5) printf("saw %d\\n", n); out[i] = 0;'), gpu.arch))
    gpu.scenario("once", cubin(module(), gpu.arch), execute=False)
    assert " replaced (" in gpu.log
    gpu.needs_hardware("printf")
    assert "saw 3" in gpu.output


@pytest.mark.parametrize("edit", [name for name in HELPERS if name not in ("original", "recursion")])
def test_device_functions(gpu, edit):
    original, relinked = (
        link(gpu.arch, relocatable(CALLER, gpu.arch), relocatable(helper(body), gpu.arch))
        for body in ("original", edit)
    )
    (gpu.directory / "edit.cu").write_text(helper(edit))
    cubinshim("build", gpu.directory / "edit.cu", "--against", original, "--separate", "-o", gpu.patches / "edit.cubin")
    if edit == "printf":
        gpu.needs_hardware("printf")
    compare_on_the_driver(gpu, original, relinked)


def test_a_version_2_wrapper(gpu):
    original, rebuilt = (
        application(module(body), "-rdc=true", f"-arch={gpu.arch}") for body in ("original", "shorter")
    )
    gpu.patch(cubin(kernel("shorter"), gpu.arch, "-rdc=true"))
    assert gpu.run(original) == gpu.run(rebuilt, shim=False) != gpu.run(original, shim=False)

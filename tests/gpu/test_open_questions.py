"""What the shim takes NVIDIA's driver and runtime to do, where their documentation does not say."""

import pytest
from applications import application
from loading import ACCEPTED, lazy_and_eager

from support.elf import Elf, entries, join_entries
from support.kernels import kernel, module
from support.toolkit import cubin, fatbin


def test_the_runtime_loads_through_a_hooked_call(gpu):
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    assert set(gpu.run(application(module(), f"-arch={gpu.arch}"), log="debug")) == {"0x1p+0"}
    assert "cuLibraryLoadData" in gpu.log and "work replaced" in gpu.log


@pytest.mark.parametrize("shim", [False, True], ids=["plain", "under the shim"])
def test_a_look_up_gives_the_exported_address(gpu, shim):
    assert gpu.scenario("pointers", shim=shim) is True


@lazy_and_eager
def test_a_corrupt_cubin_fails_at_the_load(gpu, loading):
    """So the shim can still go back to the program's own image."""
    sound = cubin(module(), gpu.arch)
    elf = Elf(sound)
    corrupt = elf.put(elf.by_name[".nv.info.work"].offset, "<Q", 2**64 - 1).save(gpu.directory / "corrupt.cubin")
    assert gpu.scenario("stages", sound, shim=False, CUDA_MODULE_LOADING=loading) == ACCEPTED
    answers = gpu.scenario("stages", corrupt, shim=False, CUDA_MODULE_LOADING=loading)
    assert [call for call, result in answers.items() if result] == ["cuModuleLoadData", "cuLibraryLoadData"]


@lazy_and_eager
def test_the_buffer_is_not_read_after_the_load(gpu, loading):
    answers = gpu.scenario("stages", cubin(module(), gpu.arch), "spoil", shim=False, CUDA_MODULE_LOADING=loading)
    assert answers == ACCEPTED


@pytest.mark.parametrize("order", [1, -1])
def test_which_entry_runs(gpu, order):
    """A cubin before PTX; then the highest SM; then `a`, `f`, plain. Each is dropped in turn, to see the next."""
    suffixes = [""] + ["f"] * (gpu.sm >= 100) + ["a"] * (gpu.sm >= 90)
    codes = [f"compute_{gpu.sm}", f"sm_{max(75, gpu.sm // 10 * 10)}", *(gpu.arch + suffix for suffix in suffixes)]
    records = [
        next(entries(fatbin(kernel(f"out[i] = {number};"), [code]).read_bytes())).record
        for number, code in enumerate(dict.fromkeys(codes))
    ]
    for best in range(len(records)):
        (gpu.directory / "mixed").write_bytes(join_entries(records[: best + 1][::order]))
        assert set(gpu.scenario("once", "mixed", shim=False)) == {best}

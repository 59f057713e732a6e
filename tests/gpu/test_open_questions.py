"""Prints what only a GPU can say about the driver (docs/testing.md). Each asserts only what the shim relies on."""

import pytest
from applications import application

from support.elf import Elf, entries, join_entries
from support.kernels import kernel, module
from support.programs import cubinshim
from support.toolkit import cubin, fatbin

LOADING = pytest.mark.parametrize("loading", ["LAZY", "EAGER"])


def answer(gpu, question, text):
    gpu.needs_real_results()
    print(f"\nANSWER {question}: {text}")


def test_what_the_runtime_passes(gpu):
    program = application(module(), f"-arch={gpu.arch}")
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    gpu.needs_real_results()
    gpu.run(program, log="debug")
    answer(gpu, "the runtime's calls, images and handles", "\n" + gpu.log)
    assert "work replaced" in gpu.log


def test_pointer_equality(gpu):
    plain, hooked = gpu.scenario("pointers", shim=False), gpu.scenario("pointers")
    assert hooked or not plain
    answer(gpu, "cuGetProcAddress gives the exported address, without and with the shim", (plain, hooked))


@LOADING
def test_where_a_corrupt_cubin_fails(gpu, loading):
    elf = Elf(cubin(module(), gpu.arch))
    corrupt = elf.put(elf.by_name[".nv.info.work"].offset, "<Q", 2**64 - 1).save(gpu.directory / "corrupt.cubin")
    assert not any(gpu.scenario("stages", cubin(module(), gpu.arch), shim=False, CUDA_MODULE_LOADING=loading).values())
    answer(gpu, f"a corrupt cubin, {loading}", gpu.scenario("stages", corrupt, shim=False, CUDA_MODULE_LOADING=loading))


def test_whether_the_buffer_is_read_later(gpu):
    answers = gpu.scenario("stages", cubin(module(), gpu.arch), "spoil", shim=False)
    assert "cuModuleGetFunction" in answers
    answer(gpu, "get-function after the image was overwritten", answers)


@pytest.mark.parametrize("order", [1, -1])
def test_which_entry_runs(gpu, order):
    """The shim takes it to be the highest SM, `a` first."""
    fitting = list(dict.fromkeys([f"sm_{max(75, gpu.sm // 10 * 10)}", gpu.arch, gpu.arch + "a" * (gpu.sm >= 90)]))
    records = [
        next(entries(fatbin(kernel(f"out[i] = {n};"), [arch]).read_bytes())).record for n, arch in enumerate(fitting)
    ]
    (gpu.directory / "mixed").write_bytes(join_entries(records[::order]))
    chosen = fitting[int(gpu.scenario("once", "mixed", shim=False)[0])]
    answer(gpu, f"of {fitting[::order]}, the driver runs", chosen)
    assert chosen == fitting[-1]


@LOADING
def test_the_reserved_symbols(gpu, loading):
    untouched, rewritten = cubin(kernel("shared memory"), f"sm_{max(gpu.sm, 90)}"), gpu.directory / "rewritten.cubin"
    cubinshim("fix-symbols", untouched, "-o", rewritten)
    stages = [gpu.scenario("stages", path, shim=False, CUDA_MODULE_LOADING=loading) for path in (untouched, rewritten)]
    answer(gpu, f"untouched and rewritten, {loading}", stages)
    if not any(result for each in stages for result in each.values()):
        assert gpu.scenario("once", untouched, shim=False) == gpu.scenario("once", rewritten, shim=False)

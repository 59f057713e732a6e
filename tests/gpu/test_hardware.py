"""Tests that need a real GPU. Each checks what the simulated one can show, and then skips, naming what is left."""

from snippets import snippet

from support.kernels import kernel, module
from support.toolkit import cubin

MATRIX_PRODUCT = """
    float d[4];
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, {%5, %5, %5, %5};"
        : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3]) : "r"(0x3c003c00), "f"(in[0] + n));
    out[i] = d[i & 3];"""


def test_a_spliced_kernel_with_tensor_instructions(gpu):
    gpu.patch(cubin(kernel(MATRIX_PRODUCT), gpu.arch))
    spliced = gpu.scenario("once", cubin(module(), gpu.arch), execute=False, strict=1)
    assert not gpu.simulated or gpu.launches[0].code in (gpu.patches / "edit.cubin").read_bytes()
    gpu.needs_hardware("what tensor instructions compute")
    assert set(spliced) == {8 + 3}


WAITS_2_MS = """
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 2000000);"""
LAUNCHES = 'work = get("cuModuleGetFunction", get("cuModuleLoad", sys.argv[1].encode()), b"work")\n[launch(work) for _ in range(20)]'


def test_the_profile_is_in_real_time(gpu):
    gpu.run(*snippet(LAUNCHES, cubin(kernel(WAITS_2_MS), gpu.arch)), execute=False, profile=1, report="events")
    (row,) = gpu.report()["profile"]
    assert row["launches"] == 20
    gpu.needs_hardware("that profiled times are real ones")
    assert row["total_us"] >= 20 * 1950

"""A kernel with wgmma, TMA and setmaxnreg, which only sm_90a has."""

import sys
from pathlib import Path

import pytest
from replays import candidates, manifests, replay, verdicts

from support.oracle import assert_same
from support.programs import cubinshim
from support.toolkit import nvcc

pytestmark = pytest.mark.chips(90)
HOST = Path(__file__).with_name("tensor_product.py")
ARCH = "-gencode=arch=compute_90a,code=sm_90a"

# One warp group fetches a 64 x 16 and an 8 x 16 matrix of halves, and the other multiplies the first by the second's
# transpose. Each half of the columns is a box of its own, which gives the 8 x 8 core matrices that wgmma reads.
KERNEL = r"""
#include <cuda.h>
#include <cuda_fp16.h>

static __device__ unsigned address_of(const void *p) { return __cvta_generic_to_shared(p); }

static __device__ void fetch(void *to, const CUtensorMap *map, int column, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(address_of(to)), "l"(map), "r"(column), "r"(0), "r"(barrier) : "memory");
}

static __device__ unsigned long long describe(const void *tile, unsigned long long rows) {
    return (address_of(tile) & 0x3ffff) >> 4 | rows << 16 | 8ull << 32;
}

extern "C" __global__ __maxnreg__(128)
void multiply(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float *out) {
    __shared__ __align__(128) __half left[STAGES][2][64][8], right[STAGES][2][8][8];
    __shared__ unsigned long long arrived;
    const unsigned barrier = address_of(&arrived);

    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    if (threadIdx.x >= 128) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x == 128) {
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                         :: "r"(barrier), "n"(sizeof left + sizeof right) : "memory");
            for (int i = 0; i < 2 * STAGES; i++) {
                fetch(left[i / 2][i % 2], &a, i % 2 * 8, barrier);
                fetch(right[i / 2][i % 2], &b, i % 2 * 8, barrier);
            }
        }
        return;
    }

    float d[4] = {};
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(REGISTERS));
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    asm volatile("wgmma.fence.sync.aligned;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory");
    for (int i = 0; i < STAGES; i++)
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(describe(left[i], 64)), "l"(describe(right[i], 8)));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory");
    for (int i = 0; i < 4; i++)
        out[(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 * 8) * 8 + threadIdx.x % 4 * 2 + i % 2] = d[i];
}

extern "C" __global__ void neighbour(float *out) { out[threadIdx.x] = 1; }
"""


def source(stages, registers):
    return f"#define STAGES {stages}\n#define REGISTERS {registers}\n{KERNEL}"


ORIGINAL, EDITED = source(stages=1, registers=208), source(stages=3, registers=232)


@pytest.fixture(autouse=True)
def needs_sm_90(gpu):
    if gpu.sm != 90:
        pytest.skip("only an sm_90 device runs sm_90a code")


@pytest.mark.parametrize("against", ["fatbin", "dump"])
def test_the_splice_is_the_rebuild(gpu, against):
    original, rebuilt = (nvcc(text, "-fatbin", ARCH, output="module.fatbin") for text in (ORIGINAL, EDITED))
    gpu.run(sys.executable, HOST, original, execute=False, dump="original")
    expected = gpu.run(sys.executable, HOST, rebuilt, execute=False, dump="rebuilt")
    ((before,), (after,)) = (list((gpu.directory / name).glob("*.cubin")) for name in ("original", "rebuilt"))
    rebuilds_launches = gpu.simulated and gpu.launches

    (edit := gpu.directory / "edit.cu").write_text(EDITED)
    target = original if against == "fatbin" else before.parent
    cubinshim("build", edit, "--against", target, "-o", gpu.patches / "edit.cubin")
    numbers = gpu.run(sys.executable, HOST, original, execute=False)
    assert "multiply replaced (sm_90a" in gpu.log
    assert rebuilds_launches == (gpu.simulated and gpu.launches)
    cubinshim("splice", before, gpu.patches / "edit.cubin", "-o", gpu.directory / "spliced.cubin")
    assert_same(gpu.directory / "spliced.cubin", after)

    gpu.needs_hardware("what wgmma and TMA compute")
    products = [sum((16 * i + k) % 7 * ((16 * j + k) % 7) for k in range(16)) for i in range(64) for j in range(8)]
    assert numbers == expected == [3 * product for product in products]


def test_its_record_has_the_memory_behind_the_tensor_maps(gpu):
    gpu.run(
        sys.executable, HOST, nvcc(ORIGINAL, "-fatbin", ARCH, output="module.fatbin"), execute=False, record="records"
    )
    (record,) = manifests(gpu)
    assert sorted(region["size"] for region in record["regions"]) == [2 * 8 * 16, 2 * 64 * 16, 4 * 64 * 8]
    gpu.needs_hardware("a replay of wgmma and TMA")
    gpu.arch = "sm_90a"
    candidates(gpu, right=source(stages=1, registers=232), wrong=EDITED)
    assert verdicts(replay(gpu)) == {"right": "identical", "wrong": "differs"}

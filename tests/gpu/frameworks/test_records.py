"""Records of PyTorch's and Triton's real launches. A stub `differs` only if the original has reproduced its record."""

import json

import pytest
from manual import Step, follow
from replays import command, manifests, replay, verdicts
from survey import build_stub, script

from support.programs import PATIENCE

pytestmark = pytest.mark.chips(121)

MODEL = """
import torch
torch.manual_seed(1)
def random(*shape, dtype=torch.float):
    return torch.randn(*shape).to(dtype).cuda()
def in_graph(x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x + 1).neg()
    graph.replay()
    return y
x = random(8, 64)
print({}.float().cpu().sum().item())
"""
# The kernels to record, the operation, the allocator's settings, and whether the interpreter can run it.
OPERATIONS = {
    "elementwise": ("*neg_kernel*", "x[2:].neg()", None, True),
    "expandable segments": ("*neg_kernel*", "x[2:].neg()", "expandable_segments:True", True),
    "a pool": ("*neg_kernel*", "x[2:].neg()", "backend:cudaMallocAsync", True),
    "a graph": ("*neg_kernel*", "in_graph(x)", None, True),
    "a list of tensors": ("CatArray*", "torch.cat([x, random(3, 64), random(5, 64)])", None, True),
    "layer norm": ("*layer_norm*", "torch.layer_norm(x, [64], random(64), random(64))", None, True),
    "cuBLAS": (
        "nvjet*,*gemm*",
        "(random(512, 512, dtype=torch.half) @ random(512, 512, dtype=torch.half))",
        None,
        False,
    ),
    "attention": (
        "*flash*,*sdpa*",
        "torch.nn.functional.scaled_dot_product_attention(*[random(1, 4, 256, 64, dtype=torch.bfloat16)] * 3)",
        None,
        False,
    ),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_pytorch(gpu, operation):
    kernels, expression, allocator, executes = OPERATIONS[operation]
    words = script(gpu, MODEL.format(expression))
    settings = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "execute": executes}
    if gpu.simulated:  # it has no IPC
        settings["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = 0
    result = gpu.run(*words, record="records", record_kernels=kernels, **settings)
    first = manifests(gpu)[0]
    assert "0 skipped" in gpu.log and first["in_graph"] == (operation == "a graph")
    assert len({pointer["address"] for pointer in first["pointers"] if not pointer["indirect"]}) >= 2
    if not executes:
        gpu.needs_hardware("a replay of tensor instructions")
    assert result == gpu.run(*words, shim=False, **settings)
    target = {"dump": f"{gpu.directory}/records/code/{first['cubin']}.cubin", "function": first["function"]}
    build_stub(gpu, target, output="candidates/stub.cubin")
    results = replay(gpu)
    assert verdicts(results) == {"stub": "differs"}, results
    assert results["stub"][0]["reason"].startswith("it does not write")


TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def total(out, values):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(values + tl.program_id(0) * 256 + {})))

torch.manual_seed(1)
values, out = torch.randn(4, 256).cuda(), torch.zeros(4).cuda()
total[(4,)](out, values)
print(out.cpu().sum().item())
"""


def test_try_with_tritons_cubins(gpu):
    orders = {"reversed": "(255 - tl.arange(0, 256))", "wrong": "tl.arange(0, 256) // 2"}
    for name, order in orders.items():
        script(gpu, TRITON.format(order))
        follow(gpu, Step(f"TRITON_CACHE_DIR={name} python model.py"))
    words = script(gpu, TRITON.format("tl.arange(0, 256)"))
    for name, status, allowed in ("reversed", 0, ("close", "identical")), ("wrong", 1, ("differs",)):
        (compiled,) = gpu.directory.glob(f"{name}/*/total.cubin")
        output = command(
            gpu, "try", compiled, "--type", "f32", "--json", "--", *words, status=status, patience=PATIENCE * 3
        )
        assert json.loads(output.splitlines()[-1])["verdict"] in allowed

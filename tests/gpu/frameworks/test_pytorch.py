"""PyTorch's own kernels, and those of the libraries under it."""

import pytest
from manual import follow, profile_line, recipe
from submitted import assert_replaced
from survey import build_stub, script, survey, with_body

NEGATION = """
import json, os, sys, time, torch

def negated():
    return torch.ones(100).cuda().neg_().cpu().sum().item()

results = [negated()]
if sys.argv[1:]:
    os.rename(sys.argv[1], "patches/late.cubin")
    while (result := negated()) == results[0]:
        time.sleep(0.05)
    results.append(result)
print(json.dumps(results))
"""

# The inputs are made on the host, so that every launch is the operation's own.
OPERATION = """
import torch
def ones(*shape, dtype=torch.float):
    return torch.ones(*shape, dtype=dtype).cuda()
{}
torch.cuda.synchronize()
print(0)
"""
LIBRARY_CALLS = {
    "cublas": "ones(256, 256) @ ones(256, 256)",
    "cublas-half": "ones(256, 256, dtype=torch.half) @ ones(256, 256, dtype=torch.half)",
    "cudnn": "torch.conv2d(ones(1, 8, 64, 64), ones(8, 8, 3, 3))",
    "cufft": "torch.fft.fft(ones(256, dtype=torch.cfloat))",
}

CAPTURED = """
import torch
x, graph = torch.ones(100).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.neg_()
for _ in range(3):
    graph.replay()
print(x.cpu().sum().item())
"""

REPLAYED = """
import json, os, time, torch
x, graph = torch.ones(100).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.neg_()

def negated():
    x.copy_(torch.ones(100))
    graph.replay()
    return x.cpu().sum().item()

results = [negated()]
for move in ("late.cubin", "patches/late.cubin"), ("patches/late.cubin", "gone.cubin"):
    os.rename(*move)
    while (result := negated()) == results[-1]:
        time.sleep(0.05)
    results.append(result)
print(json.dumps(results))
"""

# Its kernels for `float` have the names of the wheel's, in which that is the second case. Like most of PyTorch's files,
# it defines nothing external.
SILU = """
#define TORCH_ASSERT_NO_OPERATORS
#include <ATen/Dispatch.h>
#include <ATen/native/Activation.h>
#include <ATen/native/cuda/Loops.cuh>

namespace at::native {
namespace {
void silu_kernel(TensorIteratorBase &iter) {
    AT_DISPATCH_SWITCH(iter.dtype(), "silu",
        AT_DISPATCH_CASE(kDouble, [&] {})
        AT_DISPATCH_CASE(kFloat, [&] {
            gpu_kernel(iter, [] GPU_LAMBDA(float value) -> float { return value / (1 + expf(-value)); });
        }));
}
}
REGISTER_DISPATCH(silu_stub, &silu_kernel)
}
"""


@pytest.mark.chips(121)  # each compile of PyTorch's headers takes half a minute
def test_the_recipe(gpu):
    look, replace = recipe("PyTorch")
    script(gpu, "import torch\nprint(torch.nn.functional.silu(torch.zeros(100).cuda()).cpu().sum().item())")
    assert follow(gpu, look) == "0.0\n"
    found = profile_line(gpu, "silu_kernel")
    (gpu.directory / "silu.cu").write_text(SILU)
    (gpu.directory / "edit").mkdir()
    (gpu.directory / "edit/silu.cu").write_text(SILU.replace("return value", "value += 32;\nreturn value"))
    assert follow(gpu, replace, source="silu.cu").endswith("3200.0\n")
    assert_replaced(gpu, found["name"], found["dump"], gpu.patches / "edit.cubin")


def test_the_recipe_without_source(gpu):
    (look, _), (stub, replace) = recipe("PyTorch"), recipe("PyTorch without its source")
    script(gpu, NEGATION)
    assert follow(gpu, look.unchecked()) == "[-100.0]\n"
    found = profile_line(gpu, "neg_kernel")
    follow(gpu, stub, handle=found["handle"])
    mine = gpu.directory / "mine.cu"
    mine.write_text(with_body(mine.read_text(), "if (threadIdx.x < 100) (*(float **)&p2)[threadIdx.x] = 7;"))
    assert follow(gpu, replace, handle=found["handle"]).endswith("[700.0]\n")
    assert_replaced(gpu, found["name"], found["dump"], gpu.patches / "mine.cubin")


def test_a_live_swap(gpu):
    command = script(gpu, NEGATION)
    (negation,) = survey(gpu, *command)
    assert gpu.run(*command, build_stub(gpu, negation, output="late.cubin"), live=1) == [-100, 100]


def test_a_replacement_reaches_a_graph(gpu):
    (negation,) = (kernel for kernel in survey(gpu, *script(gpu, CAPTURED)) if "neg_kernel" in kernel["function"])
    stub = build_stub(gpu, negation)
    assert gpu.run(*script(gpu, CAPTURED)) == 100 and negation["launches"] == 3
    assert_replaced(gpu, negation["function"], negation["dump"], stub, launches=3)
    stub.rename(gpu.directory / "late.cubin")
    assert gpu.run(*script(gpu, REPLAYED), live=1) == [-100, 100, -100]


@pytest.mark.parametrize("library", LIBRARY_CALLS)
def test_library_launches_are_profiled_and_dumped(gpu, library):
    profile = survey(gpu, *script(gpu, OPERATION.format(LIBRARY_CALLS[library])), execute=False)
    assert any("2at6native" not in kernel["function"] for kernel in profile), "PyTorch did the work itself"

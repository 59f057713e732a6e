"""A kernel replaced under PyTorch, Triton and CuPy, by the steps that the recipes give."""

import importlib.util
import json
import re
import sys

import pytest

from support.programs import cubinshim
from support.toolkit import cubin

TORCH = """
import json, os, sys, time, torch
x, results = torch.arange(1000.0, device="cuda"), []
for step in range(1 + len(sys.argv[1:])):
    if step:
        os.rename(sys.argv[step], "patches/edit.cubin")
        time.sleep(3)
    results.append(x.fill_(1).neg_().cpu().numpy().sum().item())
print(json.dumps(results))
"""

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def scale(out):
    tl.store(out + tl.arange(0, 128), tl.load(out + tl.arange(0, 128)) * FACTOR)

x = torch.ones(128, device="cuda")
open("FACTOR.cubin", "wb").write(scale[(1,)](x).asm["cubin"])
print(x.sum().item())
"""

CUPY = 'extern "C" __global__ void scale(float *x) { x[threadIdx.x] *= FACTOR; }'


def script(gpu, text, *packages):
    compile(text, "script.py", "exec")
    gpu.needs_real_results()
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    (gpu.directory / "script.py").write_text(text)
    return sys.executable, "script.py"


@pytest.mark.parametrize("live", [False, True])
def test_pytorch(gpu, live):
    """The negation is replaced by its stub, which does nothing."""
    command = script(gpu, TORCH, "torch")
    assert gpu.run(*command, dump="dump", profile=1, report="events") == [-1000]
    profile = json.loads(cubinshim("report", "--json", gpu.directory / "events").stdout)["profile"]
    (found,) = (kernel for kernel in profile if "neg_kernel" in kernel["function"])
    target = gpu.directory / "dump" / found["dump"].split("/")[-1]
    (gpu.directory / "stub.cu").write_text(cubinshim("inspect", target, "-f", found["function"], "--stub").stdout)
    output = "late.cubin" if live else "patches/edit.cubin"
    cubinshim("build", "stub.cu", "--against", target, "--same-captures", "-o", output, cwd=gpu.directory)
    assert gpu.run(*command, *[output] * live, live=int(live)) == ([-1000, 1000] if live else [1000])


def test_triton(gpu):
    for factor in "35":
        assert gpu.run(*script(gpu, TRITON.replace("FACTOR", factor), "torch", "triton"), shim=False) == 128 * int(
            factor
        )
    (gpu.directory / "5.cubin").rename(gpu.patches / "replacement.cubin")
    (gpu.patches / "cubinshim.yaml").write_text(cubinshim("inspect", gpu.directory / "3.cubin", "--template").stdout)
    assert gpu.run(*script(gpu, TRITON.replace("FACTOR", "3"))) == 128 * 5


def test_cupy(gpu):
    gpu.patch(cubin(CUPY.replace("FACTOR", "5"), gpu.arch))
    source = CUPY.replace("FACTOR", "3")
    text = f"import cupy\nx = cupy.ones(128, 'f')\ncupy.RawKernel({source!r}, 'scale')((1,), (128,), (x,))\nprint(x.get().sum())"
    assert gpu.run(*script(gpu, text, "cupy")) == 128 * 5


def test_library_launches_map_back_to_hooked_loads(gpu):
    text = (
        "import torch\nx = torch.ones(1, 8, 256, 256, device='cuda')\ny = torch.fft.fft(torch.conv2d(x @ x, x[:, :, :3, :3]))\n"
        "with torch.profiler.profile() as p:\n    torch.fft.fft(torch.conv2d(x @ x, x[:, :, :3, :3])); torch.cuda.synchronize()\n"
        "print(len({e.name for e in p.events() if e.device_type.name == 'CUDA' and 'Mem' not in e.name}))"
    )
    seen_by_cupti = gpu.run(*script(gpu, text, "torch"), profile=1)
    ours = re.findall(r"profile: .*", gpu.log)
    print(
        f"\nANSWER CUPTI saw {seen_by_cupti} kernels of cuBLAS, cuDNN and cuFFT; beside it, the shim saw:",
        *ours,
        sep="\n",
    )
    assert ours

"""A kernel that Triton compiles while the program runs."""

from manual import follow, recipe
from survey import assert_replaced, script, survey

SCALE = """
import torch, triton, triton.language as tl

@triton.jit
def scale(values):
    at = values + tl.arange(0, 128)
    tl.store(at, tl.load(at) * {})

x = torch.ones(128).cuda()
scale[(1,)](x)
print(x.cpu().sum().item())
"""


def test_the_profile_and_the_dump(gpu):
    (kernel,) = survey(gpu, *script(gpu, SCALE.format(3)), TRITON_CACHE_DIR="cache")
    (compiled,) = gpu.directory.glob("cache/*/scale.cubin")
    assert kernel["function"] == "scale" and (gpu.directory / kernel["dump"]).read_bytes() == compiled.read_bytes()


def test_the_recipe(gpu):
    compile_both, replace = recipe("Triton")
    script(gpu, SCALE.format(3))
    script(gpu, SCALE.format(5), "edited.py")
    assert follow(gpu, compile_both) == "384.0\n640.0\n"
    assert follow(gpu, replace, name="scale").endswith("640.0\n")
    assert_replaced(gpu, "scale", *gpu.directory.glob("old/*/scale.cubin"), gpu.patches / "replacement.cubin")

"""A kernel that Triton compiles while the program runs."""

import pytest
from manual import Step, follow, profile_line, recipe
from submitted import assert_replaced
from survey import script, survey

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

COMPILED = """
import torch
print(torch.compile(lambda x: x * 3 + 1)(torch.ones(128).cuda()).cpu().sum().item())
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
    assert_replaced(gpu, "scale", *gpu.directory.glob("old/*/scale.cubin"), gpu.patches / "scale.cubin")


@pytest.mark.chips(121)
def test_the_recipe_for_torch_compile(gpu):
    look, copy, replace = recipe("torch.compile")
    name, edited = "triton_poi_fused_add_mul_0", gpu.directory / "edited.py"
    script(gpu, COMPILED)
    assert follow(gpu, look) == "512.0\n"
    library = profile_line(gpu, name)["library"]
    follow(gpu, copy, name=name)
    edited.write_text(edited.read_text().replace("3.0, tl.float32", "5.0, tl.float32"))
    assert follow(gpu, replace, name=name, library=library).endswith("768.0\n") and "warning: new" not in gpu.log
    follow(gpu, Step(replace.commands.splitlines()[-1]))  # alone, since edited.py launches the same code
    assert_replaced(gpu, name, gpu.directory / library, gpu.patches / f"{name}.cubin")

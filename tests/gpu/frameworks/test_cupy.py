"""Kernels that CuPy compiles with NVRTC: one of the user's, and one of its own."""

from submitted import assert_replaced
from survey import build_stub, script, survey

from support.programs import cubinshim

KERNEL = 'extern "C" __global__ void scale(float *values) { values[threadIdx.x] *= FACTOR; }'
PROGRAM = f"""
import cupy, numpy
x = cupy.empty(128, "f")
x.set(numpy.ones(128, "f"))
cupy.RawKernel({KERNEL.replace("FACTOR", "3")!r}, "scale")((1,), (128,), (x,))
cupy.negative(x, out=x)
print(x.get().sum())
"""


def test_cupy(gpu):
    command = script(gpu, PROGRAM)
    profile = {kernel["function"].split("__")[0]: kernel for kernel in survey(gpu, *command)}
    assert profile.keys() == {"scale", "cupy_negative"} and float(gpu.output) == -128 * 3

    (gpu.directory / "edited.cu").write_text(KERNEL.replace("FACTOR", "5"))
    cubinshim("build", "edited.cu", "--against", "dump", "-o", "patches/scale.cubin", cwd=gpu.directory)
    stub = build_stub(gpu, profile["cupy_negative"])
    assert gpu.run(*command) == 128 * 5
    for name, replacement in (("scale", gpu.patches / "scale.cubin"), ("cupy_negative", stub)):
        assert_replaced(gpu, profile[name]["function"], profile[name]["dump"], replacement)

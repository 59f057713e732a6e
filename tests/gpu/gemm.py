"""gemm.py COUNT [DELIVERY...]: runs a half-precision cublasGemmEx COUNT times, and again after each delivery."""

import ctypes
import json
import sys
from ctypes import byref, c_float, c_size_t, c_void_p

from scenarios import cuda, deliver

SIZE, HALF, COMPUTE_32F = 256, 2, 68
blas = ctypes.CDLL("libcublas.so.13")


def made(function, *arguments):
    assert function(byref(result := c_void_p()), *arguments) == 0
    return result


def multiply():
    for _ in range(int(sys.argv[1])):
        inputs = byref(c_float(1)), a, HALF, SIZE, b, HALF, SIZE, byref(c_float(0))
        assert blas.cublasGemmEx(handle, 1, 0, SIZE, SIZE, SIZE, *inputs, c, HALF, SIZE, COMPUTE_32F, -1) == 0
        assert cuda.cuCtxSynchronize() == 0


assert cuda.cuInit(0) == 0 and cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0)) == 0
handle = made(blas.cublasCreate_v2)
a, b, c = (made(cuda.cuMemAlloc_v2, c_size_t(2 * SIZE * SIZE)) for _ in range(3))
multiply()
for path in sys.argv[2:]:
    deliver(path)
    multiply()
print(json.dumps("done"))

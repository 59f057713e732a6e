"""use_libraries.py WORKLOAD: makes one of NVIDIA's libraries load the code that it makes or unpacks at run time.

The buffers hold nothing in particular: this is for a GPU that executes nothing.
"""

import ctypes
import itertools
import sys
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
FLOAT, DOUBLE, HALF, BFLOAT = 0, 1, 2, 14
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77


def made(function, *arguments):
    assert function(byref(result := c_void_p()), *arguments) == 0
    return result


def memory(size=256 << 20):
    return made(cuda.cuMemAlloc_v2, c_size_t(size))


def gemm_calls(types, shapes, transposes):
    blas = ctypes.CDLL("libcublas.so.13")
    handle, a, b, c = made(blas.cublasCreate_v2), memory(), memory(), memory()
    for (kind, compute), (m, n, k), (turn_a, turn_b) in itertools.product(types, shapes, transposes):
        one, zero = map(c_double if kind == DOUBLE else c_float, (1, 0))
        inputs = a, kind, k if turn_a else m, b, kind, n if turn_b else k
        yield blas.cublasGemmEx(
            handle, turn_a, turn_b, m, n, k, byref(one), *inputs, byref(zero), c, kind, m, compute, -1
        )


def gemms():
    types = [
        (HALF, COMPUTE_32F),
        (BFLOAT, COMPUTE_32F),
        (FLOAT, COMPUTE_32F),
        (FLOAT, COMPUTE_TF32),
        (DOUBLE, COMPUTE_64F),
    ]
    shapes = [(n, n, n) for n in (64, 256, 1024, 4096)] + [(4096, 8, 4096), (768, 3072, 768), (128, 128, 16384)]
    return gemm_calls(types, shapes, list(itertools.product((0, 1), repeat=2)))


def transforms():
    fft, data = ctypes.CDLL("libcufft.so.12"), memory()
    kinds = {
        0x29: (fft.cufftExecC2C, -1),
        0x2A: (fft.cufftExecR2C,),
        0x2C: (fft.cufftExecC2R,),
        0x69: (fft.cufftExecZ2Z, -1),
    }
    for (kind, (execute, *direction)), size in itertools.product(kinds.items(), (64, 127, 1000, 4096, 1 << 20)):
        plan = c_int()
        yield fft.cufftPlan1d(byref(plan), size, kind, 4) or execute(plan, data, data, *direction)


def convolutions():
    dnn = ctypes.CDLL("libcudnn.so.9")
    handle, one, zero = made(dnn.cudnnCreate), byref(c_float(1)), byref(c_float(0))
    data, weights, result, work = (memory() for _ in range(4))
    half, tensor_cores = 2, 1
    for kind, layout, channels, width in itertools.product((0, half), (0, 1), (8, 128), (1, 3)):
        x, w = made(dnn.cudnnCreateTensorDescriptor), made(dnn.cudnnCreateFilterDescriptor)
        how = made(dnn.cudnnCreateConvolutionDescriptor)
        assert dnn.cudnnSetTensor4dDescriptor(x, layout, kind, 8, channels, 56, 56) == 0
        assert dnn.cudnnSetFilter4dDescriptor(w, kind, layout, channels, channels, width, width) == 0
        assert dnn.cudnnSetConvolution2dDescriptor(how, width // 2, width // 2, 1, 1, 1, 1, 1, 0) == 0
        assert dnn.cudnnSetConvolutionMathType(how, tensor_cores) == 0
        rest = how, 1, work, c_size_t(256 << 20), zero, x, result
        yield dnn.cudnnConvolutionForward(handle, one, x, data, w, weights, *rest)
        yield dnn.cudnnConvolutionBackwardData(handle, one, w, weights, x, data, *rest)


if __name__ == "__main__":
    assert cuda.cuInit(0) == 0 and cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0)) == 0
    assert not any(globals()[sys.argv[1]]()) and cuda.cuCtxSynchronize() == 0

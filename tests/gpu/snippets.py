"""Programs of a few lines on the driver API, for what one test alone needs."""

import sys
import textwrap

PRELUDE = """
import ctypes, json, os, sys, threading, time
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")

def call(name, *arguments):
    if result := getattr(cuda, name)(*arguments):
        raise RuntimeError(f"{name} returned {result}")

def get(name, *arguments, kind=c_void_p):
    call(name, byref(result := kind()), *arguments)
    return result

def read(path):
    return open(path, "rb").read()

def load_library(image):
    return get("cuLibraryLoadData", image, None, None, 0, None, None, 0)

def launch(function, grid=1, block=128, shared=0, name="cuLaunchKernel"):
    values = [memory, memory, c_int(3)]
    parameters = (c_void_p * 3)(*map(ctypes.addressof, values))
    return getattr(cuda, name)(function, grid, 1, 1, block, 1, 1, shared, None, parameters, None)

call("cuInit", 0)
call("cuCtxSetCurrent", context := get("cuDevicePrimaryCtxRetain", 0))
memory = get("cuMemAlloc_v2", c_size_t(8 << 20))
answer = None
"""


def snippet(text, *arguments):
    """The command. It prints `answer` as JSON."""
    ending = '\ncall("cuCtxSetCurrent", context)\ncall("cuCtxSynchronize")\nprint(json.dumps(answer))'
    return sys.executable, "-c", PRELUDE + textwrap.dedent(text) + ending, *arguments

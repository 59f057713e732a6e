"""Programs of a few lines on the driver API, for what one test alone needs."""

import sys
import textwrap
from pathlib import Path

PRELUDE = f"""
import ctypes, json, os, sys, threading, time
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
sys.path.append({str(Path(__file__).parent)!r})
from scenarios import call, cuda, get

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

"""launch_cubins.py PLAN: loads cubins and launches kernels of theirs, on a GPU that executes nothing.

PLAN is a JSON list of {"path", "kernels": [{"name", "grid", "block", "parameter_bytes"}]}. Prints, for each cubin, the
driver's answer to the load and to each launch.
"""

import ctypes
import json
import sys
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
BUFFER_POINTER, BUFFER_SIZE = 1, 2


def launch(module, kernel):
    function, size = c_void_p(), c_size_t(kernel["parameter_bytes"])
    zeros = ctypes.create_string_buffer(size.value + 1)
    extra = (c_void_p * 5)(BUFFER_POINTER, ctypes.addressof(zeros), BUFFER_SIZE, ctypes.addressof(size), None)
    return cuda.cuModuleGetFunction(byref(function), module, kernel["name"].encode()) or cuda.cuLaunchKernel(
        function, *kernel["grid"], *kernel["block"], 0, None, None, extra if size.value else None
    )


def answers(cubin):
    if refusal := cuda.cuModuleLoadData(byref(module := c_void_p()), Path(cubin["path"]).read_bytes()):
        return [refusal]
    results = [launch(module, kernel) for kernel in cubin["kernels"]]
    assert cuda.cuCtxSynchronize() == 0 and cuda.cuModuleUnload(module) == 0
    return [0, *results]


assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
print(json.dumps([answers(cubin) for cubin in json.loads(Path(sys.argv[1]).read_text())]))

"""run_excerpts.py TOOL SM DIRECTORY CASES: runs `work` from an excerpt, and then from the whole spliced module.

CASES is a JSON list of {"program", "replacement", "spliced", "values"}. The variables of `values` are set in the spliced
module and in the program's, which the excerpt uses. Prints what each of the two launches left in them and in `out`.
"""

import ctypes
import json
import os
import subprocess
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
tool, sm, directory, cases = sys.argv[1:]
THREADS = 128


def call(name, *arguments):
    result = getattr(cuda, name)(*arguments)
    assert result == 0, f"{name} returned {result}"


def load(path):
    call("cuModuleLoadData", byref(module := c_void_p()), Path(path).read_bytes())
    return module


def address(module, name):
    call("cuModuleGetGlobal_v2", byref(found := c_uint64()), None, module, name.encode())
    return found


def read(place, kind, count):
    call("cuMemcpyDtoH_v2", values := (kind * count)(), place, c_size_t(ctypes.sizeof(values)))
    return list(values)


def write(place, values):
    call("cuMemcpyHtoD_v2", place, values, c_size_t(ctypes.sizeof(values)))


def with_values(path, values):
    module = load(path)
    for name, value in values.items():
        write(address(module, name), (c_int * 1)(value))
    return module


def launch(module, owner, values):
    call("cuMemAlloc_v2", byref(out := c_uint64()), c_size_t(8 * THREADS))
    write(out, (c_float * (2 * THREADS))(*range(2 * THREADS)))
    arguments = [out, c_uint64(out.value + 4 * THREADS), c_int(1)]
    call("cuModuleGetFunction", byref(function := c_void_p()), module, b"work")
    pointers = (c_void_p * 3)(*map(ctypes.addressof, arguments))
    call("cuLaunchKernel", function, 1, 1, 1, THREADS, 1, 1, 0, None, pointers, None)
    call("cuCtxSynchronize")
    return {"out": read(out, c_float, THREADS)} | {name: read(address(owner, name), c_int, 1)[0] for name in values}


def make_excerpt(case, environment):
    words = [tool, sm, case["program"], directory, "work", case["replacement"]]
    excerpt = json.loads(subprocess.check_output(words, env=environment).splitlines()[1])
    assert not excerpt["refusal"], excerpt
    return [variable for variable in excerpt["variables"] if not variable["added"]]


def run(case):
    whole, program = (with_values(case[key], case["values"]) for key in ("spliced", "program"))
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    shared = make_excerpt(case, environment)
    make_excerpt(case, environment | {f"ADDRESS_{v['name']}": str(address(program, v["name"]).value) for v in shared})
    excerpt = load(f"{directory}/0.cubin")
    for variable in shared:
        if variable["constant"]:
            contents = read(address(program, variable["name"]), ctypes.c_ubyte, variable["size"])
            write(address(excerpt, variable["name"]), (ctypes.c_ubyte * len(contents))(*contents))
    # A context's stack only grows, so an excerpt that asked for too little would not show after the whole module.
    return [launch(excerpt, program, case["values"]), launch(whole, whole, case["values"])]


call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), 0)
call("cuCtxSetCurrent", context)
print(json.dumps([run(case) for case in json.loads(cases)]))

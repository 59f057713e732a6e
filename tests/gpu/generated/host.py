"""host.py PLAN: loads programs through the driver API, launches all their kernels, and prints a JSON line for each.

PLAN has `jobs`, and under --live a `marker`. A job has `modules`, each with an `image` and its `kernels` and `variables`
(symbols by label); `inputs`, the labels of the variables that the host fills; `stack`; and `patches`, a directory.
"""

import ctypes
import json
import os
import shutil
import sys
import time
from ctypes import byref, c_size_t, c_uint, c_void_p
from pathlib import Path

from scenarios import PATIENCE, call, events, get

from generated.program import DYNAMIC_SHARED_BYTES, THREADS

ROUNDS = (1, 2)  # the kernels' parameter `n`. The second round sees what the first left in variables.
LIMIT_STACK_SIZE, ATTRIBUTE_LOCAL_SIZE = 0, 3
PATCHES = Path("patches")


def offer(directory):
    """The shim sees all of its files or none."""
    shutil.copytree(directory, "draft")
    withdraw()
    os.rename("draft", PATCHES)


def withdraw():
    if PATCHES.exists():
        shutil.rmtree(PATCHES.rename("withdrawn"))


def await_watcher(marker):
    """Swaps a kernel of another module and back. The second change is seen only after all earlier ones were applied."""
    name = f"marker-{len(events())}.cubin"
    for change, event in [(Path(shutil.copy(marker, "draft")).rename, "swap"), (os.unlink, "revert")]:
        change(PATCHES / name)
        deadline = time.monotonic() + PATIENCE
        while not any(e["event"] == event and e["file"].endswith(name) for e in events()):
            assert time.monotonic() < deadline, "the shim did not notice"
            time.sleep(0.01)


def load(path):
    return get("cuModuleLoadData", Path(path).read_bytes())


def read(address, size):
    call("cuMemcpyDtoH_v2", data := ctypes.create_string_buffer(size), address, c_size_t(size))
    return data.raw.hex()


class Loaded:
    def __init__(self, job):
        self.job, self.modules, self.kernels, self.variables = job, [], {}, {}
        for module in job["modules"]:
            self.modules.append(handle := load(module["image"]))
            for label, symbol in module["kernels"].items():
                self.kernels[label] = get("cuModuleGetFunction", handle, symbol.encode())
            for label, symbol in module["variables"].items():
                address = get("cuModuleGetGlobal_v2", byref(size := c_size_t()), handle, symbol.encode())
                self.variables[label] = address, size.value
        for label in self.variables.keys() & job["inputs"]:
            words = (c_uint * 3)(*(sum(label.encode()) * factor for factor in (1, 2, 3)))
            call("cuMemcpyHtoD_v2", c_void_p(self.variables[label][0].value + 4), words, c_size_t(12))

    def run(self, out):
        call("cuCtxSetLimit", LIMIT_STACK_SIZE, c_size_t(self.job["stack"]))
        numbers, stacks = {}, []
        for n in map(c_uint, ROUNDS):
            for label, kernel in sorted(self.kernels.items()):
                call("cuMemcpyHtoD_v2", out, (c_uint * THREADS)(*range(0, 7 * THREADS, 7)), c_size_t(4 * THREADS))
                parameters = (c_void_p * 2)(ctypes.addressof(out), ctypes.addressof(n))
                call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, DYNAMIC_SHARED_BYTES, None, parameters, None)
                numbers[f"{label} with n={n.value}"] = read(out, 4 * THREADS)
                stacks.append(get("cuFuncGetAttribute", ATTRIBUTE_LOCAL_SIZE, kernel, kind=c_uint).value)
        variables = {label: read(*place) for label, place in self.variables.items()}
        return {"numbers": numbers, "variables": variables, "stacks": stacks}


def run_at_load(jobs, out):
    """All are loaded first, so that the interpreter disassembles them in one go."""
    loaded = []
    for job in jobs:
        if job["patches"]:
            offer(job["patches"])
        seen = len(events())
        loaded.append((Loaded(job), events()[seen:]))
    for program, said in loaded:
        yield program.run(out) | {"events": said}


def run_live(jobs, out, marker):
    load(marker["original"])
    for job in jobs:
        program, seen = Loaded(job), len(events())
        offer(job["patches"])
        await_watcher(marker["edited"])
        yield program.run(out) | {"events": [e for e in events()[seen:] if e.get("function") != "marker"]}
        for module in program.modules:
            call("cuModuleUnload", module)
        withdraw()


if __name__ == "__main__":
    plan = json.loads(Path(sys.argv[1]).read_text())
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
    buffer = get("cuMemAlloc_v2", c_size_t(4 * THREADS))
    for result in (
        run_live(plan["jobs"], buffer, plan["marker"]) if plan["marker"] else run_at_load(plan["jobs"], buffer)
    ):
        print(json.dumps(result), flush=True)

"""scenarios.py NAME ARGUMENT...: programs on the driver API, for a kernel `work(out, in, n)`. Each prints JSON."""

import ctypes
import json
import os
import shutil
import sys
import time
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

THREADS = 128
PATIENCE = 120  # seconds until a hang counts as one
REPORT = Path(os.environ.get("CUBINSHIM_REPORT", "events"))
Floats = c_float * THREADS
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if result := getattr(cuda, name)(*arguments):
        raise RuntimeError(f"{name} returned {result}")


def get(name, *arguments, kind=c_void_p):
    call(name, byref(result := kind()), *arguments)
    return result


class Work:
    def __init__(self, path):
        self.module = get("cuModuleLoadData", Path(path).read_bytes())
        self.function = get("cuModuleGetFunction", self.module, b"work")
        self.values = [
            get("cuMemAlloc_v2", c_size_t(4 * THREADS)),
            get("cuMemAlloc_v2", c_size_t(4 * THREADS)),
            c_int(3),
        ]
        call("cuMemcpyHtoD_v2", self.values[1], Floats(*(i / 16 for i in range(THREADS))), c_size_t(4 * THREADS))

    def launch(self, stream=None):
        parameters = (c_void_p * 3)(*map(ctypes.addressof, self.values))
        call("cuLaunchKernel", self.function, 1, 1, 1, THREADS, 1, 1, 0, stream, parameters, None)

    def read(self):
        call("cuCtxSynchronize")
        call("cuMemcpyDtoH_v2", results := Floats(), self.values[0], c_size_t(4 * THREADS))
        return list(results)

    def result(self):
        self.launch()
        return self.read()

    def set(self, name, value):
        call(
            "cuMemcpyHtoD_v2",
            get("cuModuleGetGlobal_v2", byref(c_size_t()), self.module, name),
            byref(c_int(value)),
            c_size_t(4),
        )


def events():
    """Those that the shim has finished writing."""
    lines = REPORT.read_text().splitlines(keepends=True) if REPORT.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def swaps():
    return sum(event["event"] in ("swap", "revert", "refusal") for event in events())


def deliver(path, name="edit.cubin"):
    """Returns when the shim reports that it has acted. An empty path takes the replacement away."""
    before, deadline = swaps(), time.monotonic() + PATIENCE
    if path:
        shutil.copy(path, "draft")
        Path("draft").rename(f"patches/{name}")
    else:
        Path("patches", name).unlink()
    while swaps() == before:
        assert time.monotonic() < deadline, "the shim did not notice"
        time.sleep(0.01)


def device():
    major, minor = (get("cuDeviceGetAttribute", attribute, 0, kind=c_int).value for attribute in (75, 76))
    call("cuDeviceGetName", name := ctypes.create_string_buffer(256), 256, 0)
    return {
        "name": name.value.decode(),
        "sm": major * 10 + minor,
        "driver": get("cuDriverGetVersion", kind=c_int).value,
    }


def once(image):
    return Work(image).result()


def with_state(image, *deliveries):
    work, results = Work(image), []
    for step, path in enumerate([None, *deliveries]):
        if step:
            deliver(path)
        work.set(b"counter", 100 * (step + 1))
        work.set(b"bias", 10 * (step + 1))
        results.append(work.result())
    return results


def neighbours(image, *deliveries):
    """Runs `before`, `work` and `after` at the start, and again once each file has joined those that are there."""
    work, results = Work(image), []
    work.set(b"bias", 10)
    for step, path in enumerate([None, *deliveries]):
        if step:
            deliver(path, f"{step}.cubin")
        results.append([])
        for name in b"before", b"work", b"after":
            work.function = get("cuModuleGetFunction", work.module, name)
            results[-1].append(work.result()[1])
    return results


def loop(image, count):
    work = Work(image)
    for number in range(int(count)):
        work.launch()
        if number % 16 == 0:
            call("cuCtxSynchronize")
    return work.read()


def stages(image, spoil=""):
    """Where an image first fails. With `spoil`, its buffer is overwritten once the load has returned."""
    module, library, kernel, answers = c_void_p(), c_void_p(), c_void_p(), {}
    buffers = [ctypes.create_string_buffer(Path(image).read_bytes()) for _ in range(2)]
    routes = [
        {"cuModuleLoadData": (byref(module), buffers[0]), "cuModuleGetFunction": (byref(c_void_p()), module, b"work")},
        {
            "cuLibraryLoadData": (byref(library), buffers[1], None, None, 0, None, None, 0),
            "cuLibraryGetKernel": (byref(kernel), library, b"work"),
            "cuKernelGetFunction": (byref(c_void_p()), kernel),
        },
    ]
    for buffer, steps in zip(buffers, routes, strict=True):
        for name, arguments in steps.items():
            answers[name] = getattr(cuda, name)(*arguments)
            if answers[name]:
                break
            ctypes.memset(buffer, 0, len(buffer) * bool(spoil))
    return answers


def pointers():
    found = c_void_p()
    version = get("cuDriverGetVersion", kind=c_int)
    call("cuGetProcAddress_v2", b"cuModuleLoadData", byref(found), version, ctypes.c_uint64(0), None)
    return found.value == ctypes.cast(cuda.cuModuleLoadData, c_void_p).value


if __name__ == "__main__":
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

"""Holds doctor's verdict on each module of a file against the driver's. As a program, it is the driver's side."""

import ctypes
import json
import mmap
import os
import re
import struct
import subprocess
import sys
from collections import Counter

FATBIN_START = bytes.fromhex("50ed55ba01001000")
CUBIN_START = re.compile(rb"\x7fELF\x02\x01\x01.{11}\xbe\x00", re.DOTALL)
LONGEST_BARE_CUBIN = 8 << 20
WOULD_COMPILE = 223  # CUDA_ERROR_JIT_COMPILATION_DISABLED
CRASH = -1


def unlinked_parts(path):
    listing = subprocess.run(["readelf", "-SW", path], capture_output=True, text=True).stdout
    found = re.search(r" __nv_relfatbin +\w+ +\w+ (\w+) (\w+)", listing)
    return range(start := int(found[1], 16), start + int(found[2], 16)) if found else range(0)


def find_modules(path):
    """{offset: size}, without the product's help. What was linked with -rdc counts once, in its linked form."""
    modules, at = {}, 0
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        while at < len(data):
            start = found if (found := data.find(FATBIN_START, at)) >= 0 else len(data)
            for cubin in CUBIN_START.finditer(data, at, start):
                modules[cubin.start()] = min(LONGEST_BARE_CUBIN, start - cubin.start())
            size = 16 + int.from_bytes(data[start + 8 : start + 16], "little")
            if start + size > len(data):
                size = 1
            elif size > 16:
                modules[start] = size
            at = start + size
    parts = unlinked_parts(path) if modules else ()
    return {offset: size for offset, size in modules.items() if offset not in parts}


def load(driver, image):
    """The first error from loading the module and each of its kernels, or 0."""
    module, count = ctypes.c_void_p(), ctypes.c_uint()
    if result := driver.cuModuleLoadData(ctypes.byref(module), image):
        return result
    assert driver.cuModuleGetFunctionCount(ctypes.byref(count), module) == 0
    kernels = (ctypes.c_void_p * count.value)()
    assert not count.value or driver.cuModuleEnumerateFunctions(kernels, count, module) == 0
    results = [driver.cuFuncLoad(ctypes.c_void_p(kernel)) for kernel in kernels]
    assert driver.cuModuleUnload(module) == 0
    return next(filter(None, results), 0)


def load_each(jobs, answers):
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    for path, offset, size in jobs:
        with open(path, "rb") as file:
            os.write(answers, struct.pack("i", load(driver, os.pread(file.fileno(), size, offset))))


def load_all(jobs):
    """A new process takes over after each crash."""
    results = []
    while len(results) < len(jobs):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            load_each(jobs[len(results) :], writer)
            os._exit(0)
        os.close(writer)
        with open(reader, "rb") as answers:
            results += [result for (result,) in struct.iter_unpack("i", answers.read())]
        status = os.waitpid(child, 0)[1]
        assert status == 0 or os.WIFSIGNALED(status)
        results += [CRASH] * (status != 0)
    return results


def ask_driver(gpu, jobs, **settings):
    (gpu.directory / "jobs.json").write_text(json.dumps(jobs))
    return gpu.run(sys.executable, __file__, "jobs.json", shim=False, execute=False, patience=None, **settings)


def doctor_verdicts(report):
    """{file: {offset: verdict}}"""
    return {
        file["file"]: {offset: verdict for verdict, offsets in file["modules"].items() for offset in offsets}
        for file in report["files"]
    }


def compare(gpu, files, choose=list):
    """Counts the modules by doctor's verdict. `files` is {path: {offset: verdict}}; `choose` may take a sample."""
    jobs = []
    for path, verdicts in files.items():
        modules = find_modules(path)
        assert set(verdicts) == set(modules), path
        jobs += [(str(path), offset, size, verdicts[offset]) for offset, size in modules.items()]
    jobs = choose(jobs)

    # With compiling forbidden, the driver still tells whether it would take PTX. It then compiles what doctor did.
    results = ask_driver(gpu, [job[:3] for job in jobs], CUDA_DISABLE_PTX_JIT=1)
    again = [i for i, job in enumerate(jobs) if results[i] == WOULD_COMPILE and job[3] in ("ptx", "refused")]
    compiled = dict(zip(again, ask_driver(gpu, [jobs[i][:3] for i in again]), strict=True))

    counts, disputes = Counter(), []
    for i, (path, offset, _, verdict) in enumerate(jobs):
        result = compiled.get(i, results[i])
        agreed = {
            "cubin": results[i] == 0,
            "unread": True,  # counted apart, as doctor claims nothing of these
            "ptx": compiled.get(i) == 0,
            "ptx_not_compiled": result == WOULD_COMPILE,
        }.get(verdict, result != 0)
        counts[verdict] += 1
        disputes += [] if agreed else [f"{path} at {offset}: doctor says {verdict}, and the driver {result}"]
    assert not disputes, f"{len(disputes)} of {len(jobs)} modules\n" + "\n".join(disputes[:20])
    return counts


if __name__ == "__main__":
    with open(sys.argv[1]) as listed:
        print(json.dumps(load_all(json.load(listed))))

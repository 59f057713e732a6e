"""Loads IMAGE, overwrites FILE in place with NEW, and loads again, with a habit that bears on the shim's descriptor."""

import ctypes
import os
import sys
import time
from pathlib import Path

habit, image, file, new = sys.argv[1], *map(Path, sys.argv[2:])
cuda, libc, handle = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None), ctypes.c_void_p()


def load():
    assert cuda.cuModuleLoadData(ctypes.byref(handle), image.read_bytes()) == 0


def queues():
    return [int(fd.name) for fd in Path("/proc/self/fd").iterdir() if "inotify" in str(fd.resolve())]


assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0) == cuda.cuCtxSetCurrent(handle) == 0
time.sleep(0.03)
for _ in range(3):
    load()
(shims,) = queues()

if habit == "reuses_descriptors":
    os.dup2(libc.inotify_init1(os.O_NONBLOCK), shims)
    file.write_bytes(new.read_bytes())
    load()
    assert libc.inotify_add_watch(shims, b"/", 1) == 1, "the shim closed the host's queue, or added to it"
else:
    file.write_bytes(new.read_bytes())
    if os.fork() == 0:
        load()
        os._exit(0)
    assert os.wait()[1] == 0
    load()

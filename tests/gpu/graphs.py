"""CUDA graphs on the driver API, for kernels `(out, in, n)` that all work on one buffer."""

import ctypes
import struct
from ctypes import addressof, byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from scenarios import call, get

VALUES = 1024
COOPERATIVE, CLUSTER, PROGRAMMATIC, DEVICE_UPDATABLE = 2, 4, 6, 13  # launch attributes
KERNEL_NODE = 0


class KernelNode(ctypes.Structure):
    _fields_ = [
        ("function", c_void_p),
        ("shape", ctypes.c_uint * 7),
        ("parameters", c_void_p),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    ]


class Program:
    def __init__(self, path, library=False):
        image = Path(path).read_bytes()
        self.library = get("cuLibraryLoadData", image, None, None, 0, None, None, 0) if library else None
        self.module = get("cuLibraryGetModule", self.library) if library else get("cuModuleLoadData", image)
        self.buffer, self.stream = get("cuMemAlloc_v2", c_size_t(4 * VALUES)), get("cuStreamCreate", 1)
        self.kept = []

    def function(self, name):
        if self.library:
            return get("cuLibraryGetKernel", self.library, name.encode())
        return get("cuModuleGetFunction", self.module, name.encode())

    def variable(self, name):
        return get("cuModuleGetGlobal_v2", byref(c_size_t()), self.module, name.encode())

    def parameters(self, n):
        number = c_int(n)
        self.kept += [number, (c_void_p * 3)(addressof(self.buffer), addressof(self.buffer), addressof(number))]
        return self.kept[-1]

    def launch(self, name, n=3, grid=1, block=32, attribute=None, stream=None):
        """An attribute is its number and the integers of its value."""
        number, *value = attribute or (0,)
        packed = ctypes.create_string_buffer(struct.pack(f"<i4x{len(value)}i", number, *value), 72)
        where = (stream or self.stream).value
        config = struct.pack("<7I4xQQI4x", grid, 1, 1, block, 1, 1, 0, where, addressof(packed), bool(attribute))
        call("cuLaunchKernelEx", config, self.function(name), self.parameters(n), None)

    def node(self, name, n=3, grid=1, block=32):
        node = KernelNode(None, (grid, 1, 1, block, 1, 1, 0), addressof(self.parameters(n)))
        setattr(node, "kernel" if self.library else "function", self.function(name))
        return byref(node)

    def capture(self, *steps):
        """A step is a kernel's name, the arguments of `launch`, or a function."""
        call("cuStreamBeginCapture_v2", self.stream, 0)
        for step in steps:
            if callable(step):
                step()
            elif isinstance(step, str):
                self.launch(step)
            else:
                self.launch(*step)
        call("cuStreamEndCapture", self.stream, byref(graph := c_void_p()))
        return graph

    def reset(self):
        call("cuMemcpyHtoD_v2", self.buffer, (c_float * VALUES)(*[1] * VALUES), c_size_t(4 * VALUES))
        call("cuCtxSynchronize")

    def read(self):
        call("cuCtxSynchronize")
        call("cuMemcpyDtoH_v2", values := (c_float * VALUES)(), self.buffer, c_size_t(4 * VALUES))
        return list(values)

    def result(self, executable):
        """The buffer's first value after one launch, where all were 1 before."""
        self.reset()
        call("cuGraphLaunch", executable, self.stream)
        return self.read()[0]

    def repeat(self, executable, count):
        for number in range(count):
            call("cuGraphLaunch", executable, self.stream)
            if number % 16 == 0:
                call("cuCtxSynchronize")


def instantiate(graph, flags=0):
    return get("cuGraphInstantiateWithFlags", graph, c_uint64(flags))


def update(executable, graph):
    call("cuGraphExecUpdate_v2", executable, graph, ctypes.create_string_buffer(24))


def nodes(graph):
    call("cuGraphGetNodes", graph, found := (c_void_p * 4096)(), byref(count := c_size_t(4096)))
    return [c_void_p(node) for node in found[: count.value]]


def readable(graph):
    """What a program can learn of its graph: for each node its type, and a kernel's function and shape."""
    seen = []
    for node in nodes(graph):
        call("cuGraphNodeGetType", node, byref(kind := c_int()))
        parameters = KernelNode()
        if kind.value == KERNEL_NODE:
            call("cuGraphKernelNodeGetParams_v2", node, byref(parameters))
        seen.append((node.value, kind.value, parameters.function, parameters.kernel, list(parameters.shape)))
    return seen

"""For snippets: memory of every kind, and launches with any arguments."""

import ctypes
import struct
from ctypes import addressof, byref, c_size_t, c_uint64, c_void_p

from scenarios import call, get

GRANULE = 2 << 20


def pack(code, values):
    values = list(values)
    return struct.pack(f"<{len(values)}{code}", *values)


def write(address, data):
    call("cuMemcpy", c_uint64(address), data, c_size_t(len(data)))
    call("cuCtxSynchronize")
    return address


def fetch(address, code, count):
    call("cuCtxSynchronize")
    data = ctypes.create_string_buffer(count * struct.calcsize(code))
    call("cuMemcpy", data, c_uint64(address), c_size_t(len(data)))
    return list(struct.unpack(f"<{count}{code}", data))


def allocate(size):
    return get("cuMemAlloc_v2", c_size_t(size)).value


def holding(data):
    return write(allocate(len(data)), data)


def map_chunk(address):
    handle = get("cuMemCreate", c_size_t(GRANULE), struct.pack("<4i16x", 1, 0, 1, 0), c_uint64(0))
    call("cuMemMap", c_uint64(address), c_size_t(GRANULE), c_size_t(0), handle, c_uint64(0))
    call("cuMemRelease", handle)
    call("cuMemSetAccess", c_uint64(address), c_size_t(GRANULE), struct.pack("<3i", 1, 0, 3), c_size_t(1))


def virtual(chunks):
    """The start of a large reservation, as llama.cpp makes."""
    start = get("cuMemAddressReserve", c_size_t(32 << 30), c_size_t(0), c_uint64(0), c_uint64(0)).value
    for number in range(chunks):
        map_chunk(start + number * GRANULE)
    return start


def variable(module, name):
    return get("cuModuleGetGlobal_v2", byref(c_size_t()), module, name.encode()).value


def run(module, name, *arguments, grid=1, block=128, shared=0, stream=None, cooperative=False):
    """An argument is bytes, or a number, which serves as a pointer or an int."""
    values = [ctypes.create_string_buffer(pack("Q", [a]) if isinstance(a, int) else a) for a in arguments]
    parameters = (c_void_p * len(values))(*map(addressof, values))
    function = get("cuModuleGetFunction", module, name.encode())
    if shared:
        call("cuFuncSetAttribute", function, 8, shared)
    start = "cuLaunchCooperativeKernel" if cooperative else "cuLaunchKernel"
    call(start, function, grid, 1, 1, block, 1, 1, shared, stream, parameters, None)

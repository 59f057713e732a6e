"""tensor_product.py IMAGE: launches `multiply` on two tensor maps of halves, and prints its 64 x 8 floats as JSON."""

import json
import struct
import sys
from ctypes import addressof, c_float, c_size_t, c_uint, c_uint64, c_void_p, create_string_buffer
from pathlib import Path

from scenarios import call, get

COLUMNS, BOX_COLUMNS, FLOAT16, MAP_SIZE = 16, 8, 6, 128
room = create_string_buffer(3 * MAP_SIZE)


def tensor_map(rows, number):
    """Gives its address, which must be aligned."""
    address = -(-addressof(room) // MAP_SIZE) * MAP_SIZE + number * MAP_SIZE
    halves = struct.pack(f"{rows * COLUMNS}e", *(i % 7 for i in range(rows * COLUMNS)))
    matrix = get("cuMemAlloc_v2", c_size_t(len(halves)))
    call("cuMemcpyHtoD_v2", matrix, halves, c_size_t(len(halves)))
    shape, strides, box = (c_uint64 * 2)(COLUMNS, rows), (c_uint64 * 1)(2 * COLUMNS), (c_uint * 2)(BOX_COLUMNS, rows)
    call(
        "cuTensorMapEncodeTiled",
        c_void_p(address),
        FLOAT16,
        2,
        matrix,
        shape,
        strides,
        box,
        (c_uint * 2)(1, 1),
        0,
        0,
        0,
        0,
    )
    return address


call("cuInit", 0)
call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
kernel = get("cuModuleGetFunction", get("cuModuleLoadData", Path(sys.argv[1]).read_bytes()), b"multiply")
results = (c_float * (64 * 8))()
out = get("cuMemAlloc_v2", c_size_t(4 * len(results)))
parameters = (c_void_p * 3)(tensor_map(64, 0), tensor_map(8, 1), addressof(out))
call("cuLaunchKernel", kernel, 1, 1, 1, 256, 1, 1, 0, None, parameters, None)
call("cuMemcpyDtoH_v2", results, out, c_size_t(4 * len(results)))
print(json.dumps(list(results)))

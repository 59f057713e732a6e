"""What the tests on NVIDIA's installed libraries share."""

import os
import random
import struct
from dataclasses import replace

from support.elf import CBANK_PARAM_SIZE, CTA_PER_CLUSTER, REQNTID, Elf

WHOLE = "CUBINSHIM_TEST_WHOLE_CORPUS" in os.environ  # `make corpus` sets it; otherwise the tests take a sample
SEED = 1
KERNELS_LAUNCHED = 4  # of each cubin


def launches_for(path):
    """A sample of the cubin's kernels, each in a shape that it accepts, for the plan of clients/launch_cubins.py."""
    elf = Elf(path)
    names = [symbol.name for symbol in elf.symbols() if symbol.is_kernel and symbol.size]
    for name in random.Random(SEED).sample(names, min(len(names), KERNELS_LAUNCHED)):
        attributes = {identifier: value for _, identifier, _, value in elf.attributes(f".nv.info.{name}")}
        grid, block = (
            struct.unpack("<3I", attributes[key]) if key in attributes else (1, 1, 1)
            for key in (CTA_PER_CLUSTER, REQNTID)
        )
        relocations = elf.data(f".rela.text.{name}") if f".rela.text.{name}" in elf.by_name else b""
        yield {
            "name": name,
            "grid": grid,
            "block": block,
            "parameter_bytes": attributes.get(CBANK_PARAM_SIZE, 0),
            "relocated": [offset for offset, _, _ in struct.iter_unpack("<QQq", relocations)],
        }


def without_addresses(launch, kernel):
    """The loader writes addresses into linked code, and they differ from process to process."""
    code = bytearray(launch.code)
    for offset in kernel["relocated"]:
        code[offset : offset + 16] = bytes(16)
    return replace(launch, code=bytes(code), code_name=kernel["name"])

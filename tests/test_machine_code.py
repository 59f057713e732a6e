"""The little that we read from instructions agrees with NVIDIA's disassembler."""

import re

import pytest

from support.kernels import BODIES, STATE, kernel
from support.programs import PROGRAMS, execute
from support.toolkit import cubin, run, tool

SOURCE = (
    f"#include <cstdio>\n{STATE}__constant__ double wide[64]; __constant__ char narrow[9];"
    + "".join(kernel(body, f"k{number}") for number, body in enumerate(BODIES))
    + kernel(
        'out[i] = sinf(in[i]) * scale[1] + wide[i] * wide[9] + narrow[n] + narrow[3] + table[n]; if (bias > i) printf("%d", counter);'
    )
)


@pytest.mark.parametrize("sm", [75, 80, 89, 90, 100, 110, 121])
def test_constant_operands(sm):
    path, expected = cubin(SOURCE, f"sm_{sm}"), set()
    for name, body in re.findall(r"Function : (\S+)\n(.*?)\.{10}", run(tool("cuobjdump"), "-sass", path), flags=re.S):
        for address, bank, offset in re.findall(r"/\*(\w{4})\*/.*\bc\[0x([234])\] ?\[(?:U?R\w+\+?)?(0x\w+)?\]", body):
            expected.add(f"{name} {int(address, 16)} {bank} {int(offset or '0', 16)}")
    assert set(execute(PROGRAMS / "constant_operands", path).stdout.splitlines()) == expected and len(expected) > 10

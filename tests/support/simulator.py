"""NVIDIA's driver library on the simulated GPU (docs/simulator.md), and its record of what was submitted."""

import json
import platform
from dataclasses import dataclass, field

import pytest

from support.programs import PROGRAMS

LAUNCHER = PROGRAMS / "simgpu"
CHIPS = [90, 100, 120, 121]


@dataclass(frozen=True)
class Launch:
    """Two are equal if the GPU is given the same code, shape and resources."""

    code: bytes = field(repr=False)
    grid: tuple
    block: tuple
    registers: int
    barriers: int
    shared: int
    stack: int
    code_name: str
    banks: dict = field(compare=False, repr=False)  # those that SIMGPU_BANKS asks for, by number
    record: dict = field(compare=False, repr=False)


def needs_x86_64():
    if platform.machine() != "x86_64":
        pytest.skip("the simulated GPU needs an x86-64 host")


def simulated(sm, *command, log=None, execute=True):
    """The command line that runs `command` on the simulated GPU."""
    needs_x86_64()
    return [
        LAUNCHER,
        "--sm",
        sm,
        *(["--log", log] if log else []),
        *([] if execute else ["--no-execute"]),
        "--",
        *command,
    ]


def read_launches(log):
    """The program's own, without the driver's copies and fills."""
    path = log / "launches.jsonl"
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return [
        Launch(
            (log / record["code"]).read_bytes(),
            tuple(record["grid"]),
            tuple(record["block"]),
            *(record[key] for key in ("registers", "barriers", "shared", "stack", "code")),
            {int(bank): (log / name).read_bytes() for bank, name in record["banks"].items()},
            record,
        )
        for record in records
        if not record.get("driver")
    ]

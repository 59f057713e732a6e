"""Ways to measure a program, and the table of results."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

Environment = Mapping[str, object]
Command = list[object]


def row(work: str, value: float, relation: str, bar: float | None, unit: str) -> None:
    """Prints a figure beside the bar that it should meet, if it has one."""
    if bar is None:
        print(f"{work:<62}{value:>10.2f}         {unit}", flush=True)
        return
    met = value <= bar if relation == "<=" else value >= bar
    print(f"{work:<62}{value:>10.2f} {relation} {bar:<5g}{unit:<26}{'' if met else 'MISSED'}", flush=True)


def start(command: Command, environment: Environment, output: int) -> subprocess.Popen[str]:
    variables = os.environ | {key: str(value) for key, value in environment.items()}
    return subprocess.Popen(list(map(str, command)), env=variables, stdout=output, stderr=subprocess.DEVNULL, text=True)


def figures(command: Command, environment: Environment, runs: int = 1) -> dict[str, float]:
    """The least of each "name value" that the program prints."""
    least: dict[str, float] = {}
    for _ in range(runs):
        process = start(command, environment, subprocess.PIPE)
        text = process.communicate()[0]
        assert process.returncode == 0, (command, text)
        for name, value in re.findall(r"^(\w+) (\S+)$", text, re.M):
            least[name] = min(float(value), least.get(name, float("inf")))
    return least


def wall_time(command: Command, environment: Environment) -> float:
    before = time.perf_counter()
    assert start(command, environment, subprocess.DEVNULL).wait() == 0, command
    return time.perf_counter() - before


def time_and_peak(command: Command, environment: Environment) -> tuple[float, float]:
    """GNU time forks from a small process, so the peak is not this interpreter's."""
    with tempfile.NamedTemporaryFile("r") as peak:
        took = min(wall_time(["time", "-f%M", "-o", peak.name, *command], environment) for _ in range(3))
        return took, float(peak.read())


def callgrind(command: Command, environment: Environment) -> str:
    """Callgrind's record of the main thread."""
    with tempfile.TemporaryDirectory() as scratch:
        options = [
            "--compress-strings=no",
            "--compress-pos=no",
            "--separate-threads=yes",
            f"--callgrind-out-file={scratch}/out",
        ]
        settings = [f"{key}={value}" for key, value in environment.items()]
        wall_time(["valgrind", "--tool=callgrind", "--trace-children=yes", *options, "env", *settings, *command], {})
        return Path(scratch, "out-01").read_text()


def all_instructions(record: str) -> int:
    return int(re.findall(r"^totals: (\d+)", record, re.M)[0])


def shim_instructions(record: str) -> int:
    """The shim's own, and those of what it calls other than the driver."""
    total, current, callee, is_call = 0, "", "", False
    for line in record.splitlines():
        if line.startswith("ob="):
            current = line
        elif line.startswith("cob="):
            callee = line
        elif line.startswith("calls="):
            is_call = True
        elif line[:1].isdigit():
            if "libcubinshim" in current and (not is_call or (callee and "libcu" not in callee)):
                total += int(line.split()[1])
            callee, is_call = "", False
    return total

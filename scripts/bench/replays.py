"""What recording and replaying cost, on the machine's GPU or else the simulated one."""

import contextlib
import random
import shutil
import subprocess
import sys
from pathlib import Path

from measure import Command, row, wall_time

from support import toolkit
from support.kernels import kernel
from support.programs import BUILD
from support.simulator import simulated

SHAPES = 20
MANY = 100
PROGRAM = """
import sys
from scenarios import call, get
from buffers import allocate, run, write
call("cuInit", 0)
call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
module, data = get("cuModuleLoad", sys.argv[1].encode()), open(sys.argv[2], "rb").read()
weights, out = write(allocate(len(data)), data), write(allocate(512), bytes(512))
for number in range(int(sys.argv[3])):
    run(module, "work", out, weights, number + 1, block=128 - number)
"""


def on_gpu(*words: object) -> Command:
    real = shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    return list(words) if real else list(simulated(90, *words))


def record(size: int, shapes: int, *options: object) -> float:
    Path("weights").write_bytes(
        b"".join(random.Random(at).randbytes(min(size, 1 << 20)) for at in range(0, size, 1 << 20))
    )
    program = sys.executable, "-c", PROGRAM, image("out[i] = n + (in[i] > 0);"), "weights", shapes
    words = on_gpu(BUILD / "cubinshim", "run", *options, "--", *program)
    return wall_time(words, {"PYTHONPATH": toolkit.ROOT / "tests/gpu"})


def image(body: str) -> Path:
    return Path(toolkit.cubin(kernel(body), "sm_90"))


def each_candidate(record_file: str, count: int) -> float:
    """Gives the milliseconds that a further candidate adds. The first of the three replays only warms the caches."""
    times = []
    for number in 1, 1, count + 1:
        shutil.rmtree("candidates", ignore_errors=True)
        Path("candidates").mkdir()
        for name in range(number):
            shutil.copy(image("out[i] = in[i] > 0 ? n + 1 : n;"), f"candidates/{name}.cubin")
        times.append(wall_time(on_gpu(BUILD / "cubinshim", "replay", record_file, "--dir", "candidates"), {}))
    row(f"  the replay of one candidate on {record_file}", times[1], "<=", None, "s")
    return 1000 * (times[2] - times[1]) / count


def run(scratch: Path) -> None:
    with contextlib.chdir(scratch):
        record(512, 1, "--record", "small")
        row("each further candidate on a small record, with its times", each_candidate("small", MANY), "<=", 20, "ms")
        plain, recorded = record(1 << 30, SHAPES), record(1 << 30, SHAPES, "--record", "large")
        assert len(list(Path("large").glob("*.json"))) == SHAPES
        stored = sum(path.stat().st_size for path in Path("large").rglob("*"))
        row(f"{SHAPES} records of a kernel that reaches the same 1 GiB", stored / 2**30, "<=", 1.2, "GiB")
        row("  the pause for each", (recorded - plain) / SHAPES, "<=", None, "s")
        row("each further candidate on such a record", each_candidate("large/0001.json", 5), "<=", None, "ms")

"""What the shim adds to a program, on the test driver."""

import statistics
from collections.abc import Callable
from pathlib import Path

from measure import (
    Command,
    Environment,
    all_instructions,
    callgrind,
    figures,
    row,
    shim_instructions,
    time_and_peak,
    wall_time,
)

from support import toolkit
from support.kernels import kernel
from support.programs import BUILD, PROGRAMS, SHIM

HOST = BUILD / "bench/host"
BARE = {"LD_LIBRARY_PATH": PROGRAMS / "driver", "TEST_DRIVER_DEVICES": 121}
UNCHECKED = BARE | {"TEST_DRIVER_UNCHECKED": 1}
IDLE = {"LD_PRELOAD": SHIM}


def directory(path: Path, count: int, name: str = "absent0000") -> dict[str, object]:
    path.mkdir()
    image = toolkit.cubin(kernel("longer", name)).read_bytes()
    for number in range(count):
        (path / f"{number}.cubin").write_bytes(image.replace(b"absent0000", b"absent%04d" % number))
    return IDLE | {"CUBINSHIM_DIR": path}


def per_call(what: str, environment: Environment, count: Callable[[str], int]) -> float:
    few, many = (
        count(callgrind([HOST, what, toolkit.cubin(kernel("original")), calls], environment))
        for calls in (10000, 30000)
    )
    return (many - few) / 20000


def instruction_counts() -> None:
    row(
        "a load with nothing configured",
        per_call("load", UNCHECKED | IDLE, shim_instructions),
        "<=",
        200,
        "instructions",
    )
    row(
        "dlsym of a foreign name",
        per_call("dlsym", BARE | IDLE, all_instructions) / per_call("dlsym", BARE, all_instructions),
        "<=",
        1.1,
        "x glibc's instructions",
    )


def library_loads(scratch: Path) -> None:
    libraries = toolkit.libraries()
    settings: list[Environment] = [{}, directory(scratch / "one", 1), directory(scratch / "thousand", 1000)]
    bare, one, thousand = (
        figures([HOST, "libraries", libraries["libcublasLt"]], {**UNCHECKED, **each}, runs=3) for each in settings
    )
    row(
        "loading cuBLASLt, with a replacement that matches nothing",
        (one["load"] - bare["load"]) / bare["unpack"],
        "<=",
        0.33,
        "x unpacking it",
    )
    row("the same with 1,000 replacements", thousand["load"] / one["load"], "<=", 1.5, "x that")
    paths = [path for name, path in libraries.items() if name.startswith(("libcublasLt", "libcudnn"))]
    without, with_shim = (figures([HOST, "libraries", *paths], {**UNCHECKED, **each})["kept"] for each in settings[:2])
    row("memory kept after loading cuBLASLt and cuDNN", (with_shim - without) / 1e6, "<=", 8, "MB")


def start_up() -> None:
    pairs = [
        [wall_time(["/bin/true"], {"LD_PRELOAD": path}) for path in (SHIM, BUILD / "bench/empty.so")]
        for _ in range(2000)
    ]
    row(
        "starting a program that never uses CUDA",
        statistics.median(a / b for a, b in pairs),
        "<=",
        1.1,
        "x an empty preload",
    )


def growth(scratch: Path) -> None:
    image, edit = toolkit.cubin(kernel("original")), BARE | directory(scratch / "growth", 1, "work")
    process: Command = ["sh", "-c", f"exec {PROGRAMS / 'hosts'} many_loads {image} 100000 > {scratch}/heap"]
    wall_time(process, edit | {"TEST_DRIVER_REUSES_HANDLES": 1})
    before, after = map(int, (scratch / "heap").read_text().split())
    row("100,000 spliced loads and unloads", (after - before) / 100000, "<=", 0.1, "bytes each")

    def modules(scale: int) -> tuple[float, float]:
        return time_and_peak([HOST, "load", image, 1000 * scale], edit | UNCHECKED)

    def templates(scale: int) -> tuple[float, float]:
        lines = [f"- {{replacement: 0.cubin, functions: [k{i}], code: any}}\n" for i in range(1000 * scale)]
        (scratch / "many.yaml").write_text("templates:\n" + "".join(lines))
        return time_and_peak([HOST, "load", image, 1], edit | {"CUBINSHIM_CONFIG": scratch / "many.yaml"})

    def events(scale: int) -> tuple[float, float]:
        lines = [
            f'{{"v": 1, "event": "splice", "pid": {i % 7}, "function": "k{i}", "file": "f"}}\n'
            for i in range(10000 * scale)
        ]
        (scratch / "events").write_text("".join(lines))
        return time_and_peak([BUILD / "cubinshim", "report", scratch / "events"], {})

    for work in (modules, templates, events):
        small, big = work(1), work(10)
        row(
            f"ten times the {work.__name__}",
            max(big[0] / small[0], big[1] / small[1]),
            "<=",
            12,
            "x the time or memory",
        )


def run(scratch: Path) -> None:
    instruction_counts()
    library_loads(scratch)
    start_up()
    growth(scratch)

"""What the shim costs a running program, on NVIDIA's driver library and the simulated GPU."""

import contextlib
import statistics
from pathlib import Path

from measure import Command, figures, row

from support import large, toolkit
from support.kernels import kernel
from support.programs import BUILD
from support.simulator import simulated

EDIT = kernel("out[i] = in[i] * 1234.5f;")
ROUNDS = 3


def command(options: list[str], *arguments: object) -> Command:
    shim = [BUILD / "cubinshim", "run", "--log-file", "log", *options, "--"]
    return list(simulated(121, *shim, BUILD / "bench/running", *arguments, execute=False))


def launch_rows(what: str, profile_bar: float, *arguments: object) -> None:
    Path("patches/edit.cubin").write_bytes(toolkit.cubin(EDIT).read_bytes())
    kinds = [
        ("with nothing configured", [], 1.05),
        ("under --live, with nothing to swap", ["--live", "--dir", "empty"], 1.05),
        ("under --profile", ["--profile", "--report", "events"], profile_bar),
        ("under --ab", ["--ab", "--dir", "patches"], None),
    ]
    for name, options, bar in kinds:
        ratios = [figures(command(options, "launches", *arguments), {})["ratio"] for _ in range(ROUNDS if bar else 1)]
        row(f"{what} {name}", statistics.median(ratios), "<=", bar, "x the host's time without")


def launches() -> None:
    launch_rows("a launch", 1.15, toolkit.cubin(kernel("original")))


def graphs() -> None:
    image = toolkit.cubin(kernel("original"))
    launch_rows("a launch of a graph of 100", 1.25, image, 100)
    row("a live save into a graph of 1,000", save_into(image, 10, 1000)["save"], "<=", 0.1, "s")


def save_into(image: Path, count: int, *nodes: int) -> dict[str, float]:
    for path in ("patches/edit.cubin", "log"):
        Path(path).unlink(missing_ok=True)
    result = figures(command(["--live", "--dir", "patches"], "saves", image, count, toolkit.cubin(EDIT), *nodes), {})
    assert Path("log").read_text().count("swapped live") == count
    return result


def saves() -> None:
    for kind, module in [("kernels", large.with_many_kernels()), ("data", large.with_table())]:
        for form, image in [("", module), (", compressed", large.packed(module))]:
            result = save_into(image, 10)
            row(f"a live save into 100 MB of {kind}{form}", result["save"], "<=", 0.2, "s")
            row("  memory kept for each", result["each"], "<=", 5, "MB")
    row(
        "memory gained from the 1,000th save to the 10,000th",
        save_into(toolkit.cubin(kernel("original")), 10000)["growth"],
        "<=",
        1,
        "MB",
    )


def run(scratch: Path) -> None:
    with contextlib.chdir(scratch):
        for name in ("patches", "empty"):
            Path(name).mkdir()
        launches()
        graphs()
        saves()

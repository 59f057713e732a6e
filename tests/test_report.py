"""report, over several processes."""

import json

import pytest

from support.kernels import kernel, module
from support.programs import PROGRAMS, cubinshim
from support.toolkit import cubin


@pytest.mark.plain
def test_four_ranks_share_a_dump_and_a_report(bench):
    bench.patch(cubin(kernel("longer")))
    bench.patch(cubin(kernel("shorter", "lonely", "float *out")), "refused.cubin")
    (bench.directory / "script").write_text(
        f"new_context\nload path={cubin(module())}\nload path={cubin(kernel('shorter', 'lonely'))}\n"
    )
    ranks = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "4",
        "sh",
        "-c",
        f"exec {PROGRAMS / 'client'} dlsym < script",
    ]
    cubinshim(
        "run",
        "--dir",
        "patches",
        "--dump",
        "dump",
        "--report",
        "events.%p",
        "--",
        *ranks,
        cwd=bench.directory,
        env={"LD_LIBRARY_PATH": PROGRAMS / "driver"},
    )
    files = sorted(bench.directory.glob("events.*"))
    assert len(files) == 4 and len(list(bench.directory.glob("dump/*.cubin"))) == 2
    with files[0].open("a") as killed:
        killed.write('{"event": "spl')

    report = json.loads(cubinshim("report", "--json", *files).stdout)
    events = {
        entry["function"]: [(event["event"], event["processes"]) for event in entry["events"]]
        for entry in report["functions"]
    }
    assert report["processes"] == 4 and events["work"] == [("splice", 4)] and ("refusal", 4) in events["lonely"]
    assert "refused.cubin: refused, 4x in 4 processes" in cubinshim("report", *files).stdout
    assert "before" in cubinshim("report", "--all", *files).stdout
    assert "work" in cubinshim("inspect", bench.directory / "dump").stdout

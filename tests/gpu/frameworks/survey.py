"""Holds what the shim says of a program against what the simulated GPU was given."""

import json
import sys
from collections import Counter
from pathlib import Path

from support.elf import Elf
from support.programs import cubinshim


def script(gpu, text, name="model.py"):
    (gpu.directory / name).write_text(text)
    return sys.executable, name


def operations(code):
    """Without each instruction's scheduling bytes: on sm_90 the loader changes some, around memory barriers."""
    return b"".join(code[at : at + 13] for at in range(0, len(code), 16))


def count_submitted(launches, path, function):
    """The log's copy of the code ends before the section's padding."""
    wanted = operations(Elf(Path(path)).data(f".text.{function}"))
    counts = Counter(launch.code for launch in launches)
    return sum(count for code, count in counts.items() if code and wanted.startswith(operations(code)))


def survey(gpu, *command, **settings):
    """Gives the program's profile. Each launch must be in it, with its shape, and with its code in the dump."""
    gpu.run(*command, dump="dump", profile=1, report="events", **settings)
    profile = json.loads(cubinshim("report", "--json", gpu.directory / "events").stdout)["profile"]
    assert profile
    for kernel in profile:
        assert kernel.get("dump"), f"{kernel['function']} is not in the dump"
        listing = cubinshim("inspect", kernel["dump"], "-f", kernel["function"]).stdout
        assert f"code {kernel['code']}" in listing and kernel["total_us"] > 0, kernel
    if gpu.simulated:
        launches, profiled = gpu.launches, Counter()
        for kernel in profile:
            assert count_submitted(launches, kernel["dump"], kernel["function"]) >= kernel["launches"], kernel
            for shape in kernel["shapes"]:
                profiled[tuple(shape["grid"]), tuple(shape["block"])] += shape["launches"]
        submitted = Counter((launch.grid, launch.block) for launch in launches)
        assert profiled == submitted, f"not profiled: {submitted - profiled}; not submitted: {profiled - submitted}"
    return profile


def assert_replaced(gpu, function, original, replacement, launches=1):
    """In the last run, the replacement's code was submitted, and the original's never."""
    assert f"{function} replaced" in gpu.log and "never applied" not in gpu.log, gpu.log
    if gpu.simulated:
        submitted = gpu.launches
        assert [count_submitted(submitted, path, function) for path in (original, replacement)] == [0, launches]


def build_stub(gpu, kernel, body="", output="patches/stub.cubin"):
    """A replacement for a kernel of the profile, which does only what `body` says."""
    stub = cubinshim("inspect", kernel["dump"], "-f", kernel["function"], "--stub").stdout
    (gpu.directory / "stub.cu").write_text("#include <cstdio>\n" + with_body(stub, body))
    cubinshim("build", "stub.cu", "--against", kernel["dump"], "--same-captures", "-o", output, cwd=gpu.directory)
    return gpu.directory / output


def with_body(stub, body):
    start, brace, end = stub.rpartition("}")
    return start + body + brace + end

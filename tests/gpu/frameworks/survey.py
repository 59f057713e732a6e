"""Holds what the shim says of a program against what the simulated GPU was given."""

import sys
from collections import Counter

from submitted import count_submitted

from support.programs import cubinshim


def script(gpu, text, name="model.py"):
    (gpu.directory / name).write_text(text)
    return sys.executable, name


def survey(gpu, *command, **settings):
    """Gives the program's profile. Each launch must be in it, with its shape, and with its code in the dump."""
    gpu.run(*command, dump="dump", profile=1, report="events", **settings)
    profile = gpu.report()["profile"]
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


def build_stub(gpu, kernel, body="", output="patches/stub.cubin"):
    """A replacement for a kernel of the profile, which does only what `body` says."""
    stub = cubinshim("inspect", kernel["dump"], "-f", kernel["function"], "--stub").stdout
    (gpu.directory / "stub.cu").write_text("#include <cstdio>\n" + with_body(stub, body))
    cubinshim("build", "stub.cu", "--against", kernel["dump"], "--same-captures", "-o", output, cwd=gpu.directory)
    return gpu.directory / output


def with_body(stub, body):
    start, brace, end = stub.rpartition("}")
    return start + body + brace + end

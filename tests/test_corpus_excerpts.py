"""Excerpts of NVIDIA's shipped kernels on the real driver: a seeded sample, or under `make corpus` a larger one."""

import json
import random
import sys

import pytest

from support.corpus import SEED, WHOLE, launches_for, without_addresses
from support.elf import CUBIN_ENTRY, entries, fatbins_in, join_entries
from support.excerpts import code_sections, excerpts
from support.programs import execute
from support.simulator import read_launches, simulated
from support.toolkit import ROOT, libraries, run, tool

pytestmark = pytest.mark.plain

CUBINS = 40 if WHOLE else 3


def sample(library, arch, directory):
    found = [
        entry
        for fatbin in fatbins_in(libraries()[library].read_bytes())
        for entry in entries(fatbin)
        if (entry.kind, entry.sm) == (CUBIN_ENTRY, arch)
    ]
    chosen = random.Random(SEED).sample(found, min(CUBINS, len(found)))
    (directory / "sample.fatbin").write_bytes(join_entries([entry.record for entry in chosen]))
    run(tool("cuobjdump"), "-xelf", "all", "sample.fatbin", cwd=directory)
    return sorted(directory.glob("*.cubin"))


def submit(sm, plan, directory):
    directory.mkdir()
    (directory / "plan.json").write_text(json.dumps(plan))
    client = [sys.executable, ROOT / "tests/clients/launch_cubins.py", directory / "plan.json"]
    done = execute(*simulated(sm, *client, log=directory, execute=False))
    assert done.returncode == 0 and {answer for cubin in json.loads(done.stdout) for answer in cubin} == {0}, done
    kernels = [kernel for cubin in plan for kernel in cubin["kernels"]]
    return [without_addresses(*pair) for pair in zip(read_launches(directory), kernels, strict=True)]


@pytest.mark.parametrize(("library", "sm", "arch"), [("libcurand", 90, 90), ("libcublas", 121, 120)])
def test_they_launch_as_from_the_whole_module(tmp_path, library, sm, arch):
    wholes, parts = [], []
    for path in sample(library, arch, tmp_path):
        kernels, directory = list(launches_for(path)), path.with_suffix("")
        directory.mkdir()
        made = excerpts(directory, sm, path, ",".join(kernel["name"] for kernel in kernels))
        pairs = [(kernel, one) for kernel, one in zip(kernels, made, strict=False) if not one.refusal]
        assert all(code_sections(one.path) == {kernel["name"]} for kernel, one in pairs)
        wholes.append({"path": str(path), "kernels": [kernel for kernel, _ in pairs]})
        parts += [{"path": str(one.path), "kernels": [kernel]} for kernel, one in pairs]
    assert parts and submit(sm, parts, tmp_path / "parts") == submit(sm, wholes, tmp_path / "wholes")

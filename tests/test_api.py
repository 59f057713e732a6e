"""cubinsplice.h. The checks themselves are in native/api_checks.c."""

import re

import pytest

from support.elf import Elf
from support.kernels import kernel, module
from support.oracle import assert_same, disassembly, resources
from support.programs import BUILD, PROGRAMS, execute
from support.toolkit import ROOT, cubin, run

pytestmark = pytest.mark.portable


def check(name, output, arch="sm_121"):
    done = execute(PROGRAMS / "api_checks", name, cubin(module(), arch), cubin(kernel("more registers"), arch), output)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["refusals", "allocator", pytest.param("threads", marks=pytest.mark.threaded)])
def test_the_result_equals_a_rebuild(tmp_path, name):
    check(name, tmp_path / "out")
    assert_same(tmp_path / "out", cubin(module("more registers")))


def test_the_report(tmp_path):
    before, after = (resources(cubin(module(body)))["REG"] for body in ("original", "more registers"))
    assert check("reports", tmp_path / "out") == f"work {before} {after}\n"


@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_reading_and_adding(tmp_path, arch):
    lines = check("edits", tmp_path / "out", arch).splitlines()
    elf = Elf(tmp_path / "out")
    assert lines[0] == arch and {"note me 7", "function work"} <= set(lines)
    assert [line for line in lines if line.startswith("section")] == [
        f"section {s.name} {s.size}" for s in elf.sections
    ]
    assert [line for line in lines if line.startswith("symbol")] == [f"symbol {s.name}" for s in elf.symbols()]
    assert elf.contents(elf.symbol("greeting")) == b"hello" and "61 62 63 64" in run("readelf", "-n", tmp_path / "out")
    assert disassembly(tmp_path / "out") == disassembly(cubin(module(), arch))


@pytest.mark.plain
@pytest.mark.parametrize("library, flag", [("libcubinsplice.a", "-g"), ("libcubinsplice.so", "-D")])
def test_only_the_header_is_exported(library, flag):
    declared = set(re.findall(r"(cubinsplice_\w+)\(", (ROOT / "lib/cubinsplice.h").read_text()))
    assert set(re.findall(r" [A-Z] (\w+)", run("nm", "--defined-only", flag, BUILD / library))) == declared

"""Holds the folders of lib/, cli/ and shim/ to their order, in what they include and in what they call."""

import functools
import graphlib
import re
import subprocess

import pytest

from support.programs import BUILD
from support.toolkit import ROOT

# From the bottom up. A folder may use those of earlier entries; the folders of one entry do not use each other.
ORDER = {
    "lib": ["base", "cubin", "fatbin", "jit splice", "rules", "timing", "record", "cubinsplice.h", "api"],
    "cli": ["base", "code", "build doctor manifest replay report", "try", "commands", "main.c"],
    "shim": [
        "host",
        "driver",
        "report",
        "replacements",
        "registry",
        "timing",
        "swap",
        "record",
        "graphs",
        "load launch",
        "life",
        "hooks",
    ],
}
PARTS = ["lib", "cli", "shim"]
PROGRAMS = [part for part in PARTS if part != "lib"]


def files(part, suffixes=(".c", ".h", ".S")):
    return sorted(path.relative_to(ROOT) for path in (ROOT / part).rglob("*") if path.suffix in suffixes)


def levels(part):
    return {folder: level for level, entry in enumerate(ORDER[part]) for folder in entry.split()}


def may_use(user, used):
    if user.parts[0] != used.parts[0]:
        return used.parts[0] == "lib"
    if user.parts[1] == used.parts[1]:
        return user.parts[1] != "commands"
    level = levels(user.parts[0])
    return level[used.parts[1]] < level[user.parts[1]]


def includes(path):
    """The project's files among them, searched for as the compiler does under the Makefile's -I flags."""
    for bracket, name in re.findall(r'^\s*#\s*include\s*(["<])(.+?)[">]', (ROOT / path).read_text(), re.MULTILINE):
        places = [path.parent] * (bracket == '"') + ["lib", path.parts[0]]
        found = [ROOT / place / name for place in places if (ROOT / place / name).is_file()]
        assert found or bracket == "<", f"{path}: no {name}"
        if found:
            yield found[0].resolve().relative_to(ROOT)


@functools.cache
def calls(part):
    """{(user, definer): symbols} within one part. It starts from the sources, since stale objects stay in a build."""
    definers, wanted = {}, []
    for source in files(part, (".c", ".S")):
        listing = subprocess.check_output(["nm", "-gP", BUILD / "obj" / source.with_suffix(".o")], text=True)
        for symbol, kind, *_ in map(str.split, listing.splitlines()):
            if kind in "Uwv":
                wanted.append((source, symbol))
            else:
                definers[symbol] = source
    found = {}
    for user, symbol in wanted:
        if symbol in definers:
            found.setdefault((user, definers[symbol]), []).append(symbol)
    assert found
    return found


def describe(part, user, definer):
    return f"{user} -> {definer}: {', '.join(calls(part)[user, definer])}"


@pytest.mark.parametrize("part", PARTS)
def test_the_order_names_every_folder_and_no_other(part):
    assert {path.parts[1] for path in files(part)} == set(levels(part))


@pytest.mark.parametrize("part", PROGRAMS)
def test_no_header_is_hidden_by_a_namesake_in_lib(part):
    assert not [path for path in files(part, (".h",)) if (ROOT / "lib" / path.relative_to(part)).exists()]


@pytest.mark.parametrize("part", PARTS)
def test_includes_point_down(part):
    wrong = [f"{path} includes {used}" for path in files(part) for used in includes(path) if not may_use(path, used)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("part", PARTS)
def test_calls_point_down(part):
    wrong = [describe(part, *pair) for pair in calls(part) if not may_use(*pair)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("part", PROGRAMS)
def test_no_files_call_each_other_in_a_cycle(part):
    sorter = graphlib.TopologicalSorter()
    for user, definer in calls(part):
        sorter.add(definer, user)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        pytest.fail("\n".join(describe(part, *pair) for pair in zip(cycle, cycle[1:], strict=False)))

"""What --arch and -f pick, in each command."""

import json

import pytest

from support.kernels import kernel
from support.programs import cubinshim
from support.toolkit import cubin, fatbin

ORIGINAL = kernel("original")


def inspect(*arguments):
    return json.loads(cubinshim("inspect", *arguments, "--json").stdout)


def directory_of(path, *files):
    path.mkdir()
    for number, file in enumerate(files):
        (path / f"{number}{file.suffix}").write_bytes(file.read_bytes())
    return path


@pytest.mark.parametrize(
    "held, device, cubins, ptx",
    [
        (["sm_80", "sm_120", "compute_120"], "sm_121", ["sm_120"], []),
        (["sm_80", "sm_120", "compute_120"], "sm_120", ["sm_120"], ["sm_120"]),
        (["sm_80", "sm_120", "compute_120"], "sm_86", ["sm_80"], []),
        (["sm_120", "sm_121"], "sm_121", ["sm_121"], []),
        (["sm_120f", "sm_120a"], "sm_121", ["sm_120f"], []),
        (["sm_120f", "sm_120a"], "sm_120a", ["sm_120a"], []),
        (["sm_120a", "compute_80"], "sm_121", [], ["sm_80"]),
    ],
)
def test_arch_names_a_device(held, device, cubins, ptx):
    found = inspect(fatbin(ORIGINAL, held), "--arch", device)
    assert ([entry["arch"] for entry in found["cubins"]], [entry["arch"] for entry in found["ptx"]]) == (cubins, ptx)


def test_arch_in_a_dump_prefers_the_newer_of_two_twins(tmp_path):
    others = cubin(kernel("shorter", "older"), "sm_120"), cubin(kernel("shorter", "specific"), "sm_120a")
    dump = directory_of(tmp_path / "dump", cubin(ORIGINAL, "sm_120"), cubin(ORIGINAL, "sm_121"), *others)
    found = [(entry["functions"][0]["name"], entry["arch"]) for entry in inspect(dump, "--arch", "sm_121")["cubins"]]
    assert found == [("work", "sm_121"), ("older", "sm_120")]


def code_hash(path):
    return inspect(path, "-f", "work")["cubins"][0]["functions"][0]["code"]


def test_a_hash_picks_one_of_two_namesakes(tmp_path):
    wanted = cubin(kernel("longer"))
    dump = directory_of(tmp_path / "dump", cubin(ORIGINAL), wanted)
    assert [entry["source"] for entry in inspect(dump, "-f", code_hash(wanted))["cubins"]] == [f"{dump}/1.cubin"]
    cubinshim("extract", dump, "-f", f"0x{code_hash(wanted).upper()}", "-o", tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [wanted.read_bytes()]
    assert "no function with the code hash" in cubinshim("inspect", dump, "-f", "12345678" * 2, status=1).stderr

"""What --arch and -f pick, in each command."""

import pytest

from support.elf import Elf
from support.kernels import kernel, module
from support.programs import cubinshim, inspect
from support.toolkit import cubin, fatbin

ORIGINAL = kernel("original")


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


def test_check_leaves_out_what_the_device_would_not_run(bench, tmp_path):
    dump = directory_of(tmp_path / "dump", cubin(ORIGINAL, "sm_120"), cubin(ORIGINAL, "sm_121"))
    bench.patch(cubin(kernel("longer")))
    assert "work replaced (sm_121)" in cubinshim("check", dump, "--dir", bench.patches, "--arch", "sm_121").stdout
    assert "-arch=sm_120" in cubinshim("check", dump, "--dir", bench.patches, "--arch", "sm_120", status=1).stdout


def code_hash(path):
    return inspect(path, "-f", "work")["cubins"][0]["functions"][0]["code"]


def test_a_hash_picks_one_of_two_namesakes(tmp_path):
    wanted = cubin(kernel("longer"))
    dump = directory_of(tmp_path / "dump", cubin(ORIGINAL), wanted)
    assert [entry["source"] for entry in inspect(dump, "-f", code_hash(wanted))["cubins"]] == [f"{dump}/1.cubin"]
    cubinshim("extract", dump, "-f", f"0x{code_hash(wanted).upper()}", "-o", tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [wanted.read_bytes()]
    assert "no function with the code hash" in cubinshim("inspect", dump, "-f", "12345678" * 2, status=1).stderr


def test_diff_and_splice_take_the_hash_of_the_target(tmp_path, splice):
    wanted, edited = cubin(module()), cubin(module("longer", after="shorter"))
    dump = directory_of(tmp_path / "dump", cubin(kernel("shorter")), wanted)
    (line,) = cubinshim("diff", dump, edited, "-q", "-f", code_hash(wanted), status=1).stdout.splitlines()
    assert line.startswith("work (sm_121): differs") and f"{len(Elf(wanted).data('.text.work'))} -> " in line
    result = Elf(splice(wanted, edited, "-f", code_hash(wanted)))
    assert result.data(".text.work") == Elf(edited).data(".text.work")
    assert result.data(".text.after") == Elf(wanted).data(".text.after")


def test_diff_shows_only_the_kernels_of_a_patch(tmp_path):
    dump = directory_of(tmp_path / "dump", cubin(module()), cubin(kernel("shorter", "older"), "sm_120"))
    patch = cubin(kernel("longer") + kernel("shorter", "added"))
    for files in [(dump, patch), (patch, dump)]:
        lines = cubinshim("diff", *files, "-q", status=1).stdout.splitlines()
        assert [line.split()[::2][:2] for line in lines] == [["work", "differs"], ["added", "only"]]


def test_splice_and_unpack_take_a_device(tmp_path, splice, refusal):
    target, edited = fatbin(ORIGINAL, ["sm_80", "sm_120", "compute_120"]), cubin(kernel("longer"), "sm_120")
    result = splice(target, edited, "--arch", "sm_121")
    cubinshim("unpack", result, "--arch", "sm_121", "-o", tmp_path / "files")
    assert next(tmp_path.glob("files/[0-9][0-9][0-9][0-9].text.work.bin")).read_bytes() == Elf(edited).data(
        ".text.work"
    )
    assert "-arch=sm_80" in refusal(target, edited, "--arch", "sm_86")


def test_code_for_other_devices_is_named():
    for pick in [[], ["-f", "work"]]:
        done = cubinshim("inspect", fatbin(ORIGINAL, ["sm_120", "sm_121"]), "--arch", "sm_90", *pick, status=1)
        assert "only for sm_120, sm_121, and not for sm_90" in done.stderr


@pytest.mark.parametrize("pick", [[], ["-f", "work"]])
def test_a_function_that_is_there_as_ptx(tmp_path, pick):
    text, compiled, output = fatbin(ORIGINAL, ["compute_75"]), cubin(kernel("longer")), ["-o", tmp_path / "out"]
    for words in [
        ["inspect", text, "--stub"],
        ["diff", text, compiled],
        ["diff", compiled, text],
        ["diff", text, text],
        ["splice", text, compiled, *output],
    ]:
        done = cubinshim(*words, *pick, status=1)
        assert "only as PTX" in done.stdout + done.stderr and "--dump" in done.stdout + done.stderr, words
    assert "holds only PTX" in cubinshim("splice", compiled, text, *pick, *output, status=1).stderr


def test_the_list_of_headers_never_takes_the_place_of_the_source(tmp_path):
    source = tmp_path / "edit.cu"
    source.write_text(ORIGINAL)
    words = ["build", source, "--against", cubin(ORIGINAL), "-o", tmp_path / "out", "--list-headers", source]
    assert "would overwrite" in cubinshim(*words, status=2).stderr and source.read_text() == ORIGINAL

"""What `replay` and `try` do before they need a GPU."""

import json

import pytest

from support.kernels import kernel
from support.programs import cubinshim
from support.records import RECORD_1
from support.toolkit import cubin


def replay(directory, text, *flags):
    (directory / "records").mkdir(exist_ok=True)
    (directory / "records/0001.json").write_bytes(text.encode())
    return cubinshim("replay", "records", "--patch", cubin(kernel("shorter")), *flags, status=2, cwd=directory).stderr


def changed(**keys):
    return json.dumps(json.loads(RECORD_1) | keys)


def region(**keys):
    return json.loads(RECORD_1)["regions"][0] | keys


@pytest.mark.parametrize(
    "text",
    [RECORD_1, "\ufeff" + json.dumps(json.loads(RECORD_1), indent=2).replace("\n", "\r\n") + "\r\n\r\n"],
    ids=["as written", "as an editor saves it"],
)
def test_format_1_is_read_up_to_its_code(tmp_path, text):
    assert "records/code/ad722244cc59f0fd.cubin: No such file" in replay(tmp_path, text)
    (tmp_path / "records/code").mkdir()
    (tmp_path / "records/code/ad722244cc59f0fd.cubin").write_bytes(cubin(kernel("original")).read_bytes())
    assert "ad722244cc59f0fd.cubin: its contents are not those that were recorded" in replay(tmp_path, text)


DAMAGE = {
    "cut short": (RECORD_1[:200], "it is not whole JSON"),
    "empty": ("", "it is not whole JSON"),
    "other JSON": ("{}", "it has no version"),
    "later": (changed(v=2), "record format 2 is from a later release"),
    "a flipped digit": (RECORD_1.replace("88130000", "89130000"), "it does not match its checksum"),
    "no name": (changed(function=""), "`function` is missing or wrong"),
    "a path for a hash": (changed(cubin="../../../etc/abc"), "`cubin` is missing or wrong"),
    "an empty grid": (changed(grid=[1, 0, 1]), "`grid` is missing or wrong"),
    "long parameters": (changed(parameters="00" * 40000), "`parameters` is missing or wrong"),
    "overlap": (changed(regions=[region(), region()]), "`regions` is missing or wrong"),
    "too few blocks": (changed(regions=[region(size=1 << 20)]), "`blocks` is missing or wrong"),
    "a path for a block": (changed(regions=[region(blocks=["../" * 10 + "ab"])]), "`blocks` is missing or wrong"),
    "a change past the end": (changed(regions=[region(changed=[{"index": 1, "block": "0" * 32}])]), "`changed` is"),
    "huge": (changed(regions=[region(size=1 << 40)]), "more than 128 GiB of memory, which is the limit"),
    "many regions": (changed(regions=[{}] * 70000), "more than 65536 regions, which is the limit"),
    "many pointers": (changed(pointers=[{}] * 70000), "more than 65536 pointers, which is the limit"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_names_the_file_and_the_cause(tmp_path, damage):
    text, cause = DAMAGE[damage]
    (line,) = replay(tmp_path, text).splitlines()
    assert line.startswith("cubinshim: records/0001.json: ") and cause in line


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("replay absent --patch x", "absent: No such file"),
        ("replay . --patch x", ". holds no record"),
        ("replay . --type 0=f33", "the type is none of f32, f16"),
        ("replay . --tolerance -1", "--tolerance -1 is not a number of at least 0"),
        ("run --record-mib 0 -- true", '--record-mib: "0" is not a whole number'),
        ("try absent.cu -- touch ran", "absent.cu: No such file"),
        ("try k.cu", "no program is given"),
        ("try k.cu -- -O3 touch ran", "no program is given"),
        ("try k.cu -o k.cu -- touch ran", "would overwrite the input k.cu"),
        ("try k.cu -o . -- touch ran", "-o . is a directory"),
        ("try k.cu --original absent.cu -- touch ran", "absent.cu: No such file"),
        ("try k.cu --block wide -- touch ran", "wide"),
        ("try k.cu --timeout soon -- touch ran", "--timeout soon is not a number"),
    ],
)
def test_bad_usage_starts_nothing(tmp_path, words, said):
    (tmp_path / "k.cu").write_text(kernel("shorter"))
    assert said in cubinshim(*words.split(), status=2, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["k.cu"]

"""Limits, names that are not words, and what fuzzing found."""

import resource
import struct

import pytest
import yaml

from support.elf import SHN_ABS, Elf, entries, join_entries
from support.kernels import kernel, module, stateful
from support.programs import cubinshim, functions_in, json_lines
from support.toolkit import cubin, fatbin


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def unpacks_to(size):
    record = bytearray(next(entries(fatbin(module(), ["sm_121"], "--compress-mode=size").read_bytes())).record)
    struct.pack_into("<Q", record, 56, size)
    return join_entries([record])


def with_sections(count):
    elf = Elf(cubin(module()))
    return elf.put(60, "<H", 0).put(elf.sections[0].header_at + 32, "<Q", count).bytes


@pytest.mark.plain
@pytest.mark.parametrize(
    "make",
    [
        lambda: unpacks_to(2**40),
        lambda: with_sections(2**31),
        lambda: join_entries([next(entries(fatbin(kernel("shorter"), ["sm_80"]).read_bytes())).record] * 4097),
    ],
)
def test_an_image_past_a_limit(tmp_path, make):
    (tmp_path / "large").write_bytes(make())
    message = cubinshim("inspect", tmp_path / "large", status=2, preexec_fn=capped).stderr
    assert "large" in message and "limit" in message


@pytest.mark.plain
def test_a_file_past_the_limit(tmp_path):
    with (tmp_path / "huge.cubin").open("wb") as file:
        file.truncate(2**31)
    assert (
        "limit"
        in cubinshim("splice", cubin(module()), file.name, "-o", tmp_path / "out", status=2, preexec_fn=capped).stderr
    )


@pytest.mark.plain
@pytest.mark.parametrize(
    "text",
    [
        "templates: " + "[" * 100000,
        "# remark\n" * 500000,
        "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(40)),
    ],
    ids=["nesting", "size", "aliases"],
)
def test_yaml_past_a_limit(bench, text):
    bench.configure(text)
    message = cubinshim("check", cubin(module()), "--dir", bench.patches, status=2, preexec_fn=capped).stderr
    assert "cubinshim.yaml" in message and "limit" in message


@pytest.mark.parametrize(
    "name", [b'a"b\\c', b"../../x", b"\x1b[2J\n\x07", b"\xff\xfe: #[*", b"$(id)" * 2000], ids=range(5)
)
def test_names_stay_text(bench, tmp_path, name):
    stand_in = "k" + "q" * len(name)
    for role, body in [("original", "original"), ("edit", "longer")]:
        (tmp_path / role).write_bytes(
            cubin(kernel(body, stand_in)).read_bytes().replace(stand_in.encode(), b"k" + name)
        )
    original, expected = tmp_path / "original", (b"k" + name).decode(errors="replace")
    bench.patch(tmp_path / "edit", "replacement.cubin")
    template = cubinshim("inspect", original, "--template").stdout
    assert len(yaml.safe_load(template)["templates"][0]["functions"]) == 1
    if name.isascii():  # YAML cannot spell other bytes
        bench.configure(template)

    log = bench.load(original, dump="dump", report="events").log
    assert " replaced" in log and log.count("\n") == 1
    for text in [log, cubinshim("inspect", original).stdout, cubinshim("report", tmp_path / "events").stdout]:
        assert "\x1b" not in text and "\x07" not in text
    events = json_lines(tmp_path / "events")
    (listed,) = functions_in(original)
    assert [event["function"] for event in events if event["event"] == "splice"] == [listed["name"]]
    assert listed["name"] == expected or b"\xff" in name

    cubinshim("unpack", original, "-o", tmp_path / "deep/files")
    cubinshim("pack", tmp_path / "deep/files", "-o", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == original.read_bytes() and len(list((tmp_path / "deep").iterdir())) == 1
    assert all(
        not path.stat().st_mode & 0o077 for path in [tmp_path / "events", tmp_path / "dump", *tmp_path.glob("dump/*")]
    )


@pytest.mark.parametrize("section", [".rela.nv.constant4", ".nv.info.work", ".symtab", ".nv.shared.reserved.0"])
def test_other_sections_marked_as_code(tmp_path, section):
    elf = Elf(cubin(stateful()))
    at = elf.by_name[section].header_at
    elf.put(at + 8, "<Q", elf.by_name[section].flags | 4).put(at + 44, "<I", 0x7000000).save(tmp_path / "marked")
    assert "marked as code" in cubinshim("inspect", tmp_path / "marked", status=2).stderr


def test_a_variable_that_lies_in_a_mercury_section(tmp_path):
    elf = Elf(cubin(stateful()))
    at = elf.by_name[".symtab"].offset + 24 * elf.symbol("counter").index + 6
    elf.put(at, "<H", elf.by_name[".nv.merc.nv.global.init"].index).save(tmp_path / "moved")
    assert "counter lies in the Mercury section" in cubinshim("inspect", tmp_path / "moved", status=2).stderr


def test_code_that_refers_to_an_empty_absolute_symbol(tmp_path):
    elf = Elf(cubin(stateful()))
    at = elf.by_name[".symtab"].offset + 24 * elf.symbol("counter").index + 6
    elf.put(at, "<H", SHN_ABS).put(at + 2, "<Q", 0).put(at + 10, "<Q", 0).save(tmp_path / "absolute")
    assert "code:" in cubinshim("inspect", tmp_path / "absolute", "-f", "work", "--template").stdout

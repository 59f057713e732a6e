"""What the driver receives, and what the user is told."""

import stat

import pytest

from support.elf import CUBIN_ENTRY, Elf, code_id, entries, join_entries
from support.errors import FILE_NOT_FOUND, INVALID_IMAGE, INVALID_VALUE, NOT_FOUND, NOT_PERMITTED, UNKNOWN
from support.kernels import kernel, module
from support.oracle import assert_same, disassembly
from support.programs import functions_in, json_lines, report
from support.toolkit import cubin, fatbin, ptx

pytestmark = pytest.mark.portable

ZSTD, LZ4 = 0x8000, 0x2000


def test_the_driver_gets_a_rebuild_and_the_user_one_line(bench):
    bench.patch(cubin(kernel("more registers")))
    loaded = bench.load(cubin(module()))
    assert_same(loaded.image, cubin(module("more registers")))
    (line,) = loaded.log.splitlines()
    before, after = (Elf(path).by_name[".text.work"].size for path in (cubin(module()), loaded.image))
    assert line.startswith(f"cubinshim: edit.cubin: work replaced (sm_121): {before} -> {after} bytes, ")
    assert "registers, 0 -> 0 bytes shared; the largest block that fits falls from 1024 to 640 threads" in line


@pytest.mark.parametrize("settings", [{}, {"dir": None}, {"profile": 1}, {"live": 1}])
def test_an_unmatched_image_is_the_callers_own_pointer(bench, settings):
    bench.patch(cubin(kernel("longer", name="elsewhere")))
    client = bench.start(**settings)
    for words in [
        {"path": cubin(module())},
        {"path": fatbin(module(), ["sm_121"]), "wrapper": 1, "call": "cuLibraryLoadData"},
    ]:
        assert client.ask("load", **words).pointer == bench.calls("image")[-1].pointer
    client.do("load", call="cuModuleLoad", path=cubin(module()))
    assert bench.calls("path")[-1].path == str(cubin(module()))


def test_what_we_cannot_read_is_for_the_driver_to_judge(bench, tmp_path):
    bench.patch(cubin(kernel("longer")))
    damaged = Elf(cubin(module()))
    damaged.put(damaged.by_name[".nv.info.work"].offset + 2, "<H", 0xFFF0)
    images = {
        "junk": (b"\x01\x02junk", INVALID_IMAGE),
        "empty": (b"", INVALID_IMAGE),
        "damaged": (damaged.bytes, 0),
        "commented": (b"/* first */\n" + ptx(kernel("original", name="other")).read_bytes(), 0),
    }
    client = bench.start(strict=0)
    for name, (contents, code) in images.items():
        (tmp_path / name).write_bytes(contents)
        answer = client.ask("load", path=tmp_path / name)
        assert (answer.result, answer.pointer) == (code, bench.calls("image")[-1].pointer)
        assert client.ask("load", call="cuModuleLoad", path=tmp_path / name).result == code
    assert client.ask("load", call="cuModuleLoad", path=tmp_path / "missing").result == FILE_NOT_FOUND
    assert client.ask("load", call="cuLibraryLoadFromFile", path=cubin(module()), preserve=1).result == INVALID_VALUE


def mixed_fatbin(tmp_path):
    """A raw entry first, since a walk that stops at one misses the rest."""
    parts = [
        fatbin(module(), ["sm_80"], "--compress-mode=none"),
        fatbin(module(), ["sm_90"], "--compress-mode=speed", "-Xfatbin=-compress-all"),
        fatbin(module(), ["sm_120", "compute_120"], "--compress-mode=size"),
    ]
    path = tmp_path / "mixed.fatbin"
    path.write_bytes(join_entries(entry.record for part in parts for entry in entries(part.read_bytes())))
    assert [entry.flags & (ZSTD | LZ4) for entry in entries(path.read_bytes())] == [0, LZ4, ZSTD, ZSTD]
    return path


@pytest.mark.parametrize("wrapper", [0, 1, 2])
@pytest.mark.parametrize("device, sm", [(86, 80), (90, 90), (121, 120)])
def test_fatbins(bench, tmp_path, device, sm, wrapper):
    bench.patch(cubin(kernel("jump table"), f"sm_{sm}"))
    original = mixed_fatbin(tmp_path)
    client = bench.start(TEST_DRIVER_DEVICES=device)
    client.do("unload", library=client.do("load", call="cuLibraryLoadData", path=original, wrapper=wrapper, preserve=1))
    call = bench.calls("image")[-1]
    assert (call.wrapper, call.wrapper_extra != 0) == (wrapper, wrapper == 2)
    for old, new in zip(entries(original.read_bytes()), entries(bench.image().read_bytes()), strict=True):
        if old.sm == sm and old.kind == CUBIN_ENTRY:
            (tmp_path / "entry.cubin").write_bytes(new.payload)
            assert_same(tmp_path / "entry.cubin", cubin(module("jump table"), f"sm_{sm}"))
        else:
            assert new == old


def test_cuobjdump_reads_a_rewritten_fatbin_as_a_rebuilt_one(splice):
    architectures = ["sm_90", "sm_120f"]
    result = splice(fatbin(module(), architectures, "--compress-mode=size"), fatbin(kernel("longer"), architectures))
    rebuilt = fatbin(module("longer"), architectures, "--compress-mode=none")
    assert disassembly(result) == disassembly(rebuilt)
    for ours, theirs in zip(entries(result.read_bytes()), entries(rebuilt.read_bytes()), strict=True):
        header = len(ours.record) - len(ours.payload)
        assert ours.record[:8] + ours.record[16:header][:57] == theirs.record[:8] + theirs.record[16:header][:57]
        for entry in (ours, theirs) if header > 64 else ():
            assert entry.record[73:header].startswith(Elf(entry.payload).data(".nv.compat"))


@pytest.mark.parametrize("lazy", [None, 1])
@pytest.mark.parametrize("call", ["cuModuleLoadDataEx", "cuLibraryLoadData"])
def test_a_rejected_splice_falls_back(bench, call, lazy):
    edit = bench.patch(cubin(kernel("longer")))
    rejects = {"TEST_DRIVER_REJECT": code_id(edit), "TEST_DRIVER_LAZY": lazy}
    client = bench.start(**rejects)
    answer = client.ask("load", call=call, path=cubin(module()))
    assert (answer.result, answer.pointer) == (0, bench.calls("image")[-1].pointer)
    assert (answer.log, answer.log_size) == ("log of 200", 10)
    assert "CUDA_ERROR_INVALID_IMAGE; the original was loaded instead" in client.finish()
    strict = bench.load(cubin(module()), call, strict=1, **rejects)
    assert strict.result == INVALID_IMAGE and "under `strict` the load fails" in strict.log


def test_strict_fails_on_a_refusal_and_not_on_a_miss(bench):
    bench.patch(cubin(kernel("longer", name="elsewhere")), "miss.cubin")
    assert bench.load(cubin(module()), strict="Yes").result == 0
    bench.patch(cubin(kernel("shorter", signature="float *out")))
    assert bench.load(cubin(module())).image.read_bytes() == cubin(module()).read_bytes()
    assert bench.load(cubin(module()), strict=1).result == INVALID_IMAGE and not bench.calls("image")


def test_a_rewritten_image_lives_until_its_unload(bench):
    """The driver checks its bytes at the unload, and the allocator spoils what is freed."""
    bench.patch(cubin(kernel("longer")))
    client = bench.start(MALLOC_PERTURB_=165, TEST_DRIVER_FAIL_CALL="cuLibraryUnload", TEST_DRIVER_FAIL_NUMBER=1)
    client.kernel(fatbin(module(), ["sm_121"]))
    library = client.library
    assert client.ask("unload", module=client.do("get_module", library=library)).result == NOT_PERMITTED
    assert client.ask("unload", library=library).result == UNKNOWN
    client.do("unload", module=client.do("load", path=cubin(module())))
    client.do("unload", library=library)


def test_each_replacement_that_never_applied_has_its_nearest_miss(bench):
    bench.patch(cubin(kernel("longer", name="wrok")), "typo.cubin")
    bench.patch(cubin(kernel("original")), "same.cubin")
    bench.patch(cubin(kernel("longer", name="before")), "pinned.cubin")
    bench.patch(cubin(kernel("longer", name="before")), "excluded.cubin")
    bench.patch(cubin(kernel("longer", name="nowhere_at_all")), "absent.cubin")
    bench.configure(
        "templates:\n- {replacement: pinned.cubin, code: 0123456789abcdef}\n- {replacement: gone.cubin}\n"
        "- {replacement: excluded.cubin, arch: sm_90}\n"
    )
    client = bench.start()
    client.do("load", path=cubin(module()))
    bench.patch(cubin(kernel("longer", name="after")), "late.cubin")
    misses = dict(line.removeprefix("cubinshim: ").split(" never applied: ") for line in client.finish().splitlines())
    assert "a similar name is work" in misses["typo.cubin"] and "similar" not in misses["absent.cubin"]
    assert "no difference" in misses["same.cubin"] and "another code hash" in misses["pinned.cubin"]
    assert (
        "saved after the program had loaded after" in misses["late.cubin"]
        and "leave that out" in misses["excluded.cubin"]
    )
    assert "cubinshim.yaml:3 names it" in misses["gone.cubin"] and len(misses) == 7


def test_a_program_that_loads_nothing_is_told_so(bench):
    assert "loaded no GPU code" in bench.start().finish()


def test_the_dump(bench, tmp_path):
    dump = tmp_path / "new/dump"
    image = fatbin(module(), ["sm_90", "sm_120", "sm_121"], "--compress-mode=size")
    for _ in range(2):
        bench.load(image, "cuModuleLoad", dump=dump)
    index = json_lines(dump / "index.jsonl")
    assert sorted(line["arch"] for line in index) == ["sm_120", "sm_121"] and len(list(dump.iterdir())) == 3
    for line in index:
        assert_same(dump / line["file"], cubin(module(), line["arch"]))
        inspected = functions_in(dump / line["file"])
        assert line["functions"] == [{"name": f["name"], "code": f["code"]} for f in inspected]
        assert line["library"] == str(image)
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in [dump, *dump.iterdir()])


def test_the_event_file_and_the_log_file(bench, tmp_path):
    bench.patch(cubin(kernel("longer")))
    bench.patch(cubin(kernel("shorter", name="after", signature="float *out")), "bad.cubin")
    client = bench.start(report=tmp_path / "logs/events.%p.jsonl", log_file="shim.log", log="WARN")
    client.do("load", path=cubin(module()))
    assert client.finish() == ""
    path = tmp_path / f"logs/events.{client.process.pid}.jsonl"
    events = json_lines(path)
    assert [event["event"] for event in events] == ["start", "refusal", "splice", "load", "miss"]
    assert (
        events[2]["after"]["size"] == Elf(bench.image()).by_name[".text.work"].size
        and stat.S_IMODE(path.stat().st_mode) == 0o600
    )
    assert (
        "after not replaced" in (tmp_path / "shim.log").read_text()
        and "work replaced" not in (tmp_path / "shim.log").read_text()
    )


def test_repeats_are_capped_and_still_counted(bench, tmp_path):
    bench.patch(cubin(kernel("longer")))
    done = bench.run("hosts", "many_loads", cubin(module()), 56, report=tmp_path / "events", TEST_DRIVER_LOG=None)
    assert done.stderr.count("work replaced") == 16 and len((tmp_path / "events").read_text().splitlines()) < 50
    functions = report(tmp_path / "events")["functions"]
    assert [(f["loads"], f["events"][0]["times"]) for f in functions if f["function"] == "work"] == [(256, 256)]


def test_any_late_failure_of_a_splice_falls_back(bench):
    bench.patch(cubin(kernel("longer")))
    loaded = bench.load(
        cubin(module()),
        TEST_DRIVER_FAIL_CALL="cuModuleGetFunction",
        TEST_DRIVER_FAIL_NUMBER=1,
        TEST_DRIVER_FAIL_CODE=NOT_FOUND,
    )
    assert code_id(loaded.image) == code_id(cubin(module())) and "the original was loaded instead" in loaded.log

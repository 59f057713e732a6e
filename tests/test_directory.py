"""Each load sees the directory of replacements as it is, however its files change."""

import mmap
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.bench import code_of, let_files_settle, next_load
from support.elf import code_id
from support.errors import INVALID_IMAGE
from support.kernels import kernel, module
from support.programs import PROGRAMS, SHIM, execute, preload
from support.toolkit import ROOT, cubin, fatbin


@pytest.mark.portable
@pytest.mark.parametrize("crowd", [0, 40])
def test_each_load_sees_the_directory_as_it_is(bench, crowd):
    for number in range(crowd):
        bench.patch(cubin(kernel("shorter", name="elsewhere")), f"{number}.cubin")
    client = bench.start()
    assert next_load(client) == code_of("original")
    path = bench.patch(cubin(kernel("longer")), "Edit.CUBIN")
    assert next_load(client) == code_of("longer")
    for factor in range(3, 9):
        same_size = cubin(kernel(f"out[i] = in[i] * {factor};"))
        path.write_bytes(same_size.read_bytes())
        assert next_load(client) == code_id(same_size)
    path.unlink()
    assert next_load(client) == code_of("original")
    assert client.do("threads") == (2 if os.environ.get("CUBINSHIM_TEST_EMULATOR") else 1)


def crowd_in(bench):
    """More files than are looked at one by one. Gives one of them."""
    return [bench.patch(cubin(kernel("shorter", name="elsewhere")), f"{number}.cubin") for number in range(40)][7]


def load_until_nothing_is_new(client):
    let_files_settle()
    for _ in range(3):
        assert next_load(client) == code_of("original")


@pytest.mark.parametrize("way", ["its name", "a later hard link", "a mapping", "a symbolic link", "a link to a link"])
def test_a_file_among_many_is_overwritten_and_only_then_matches(bench, tmp_path, way):
    path, outside, new = crowd_in(bench), tmp_path / "outside", cubin(kernel("longer")).read_bytes()
    if way in ("a symbolic link", "a link to a link"):
        outside.symlink_to(path.rename(tmp_path / "target"))
        path.symlink_to(outside)
    if way == "a mapping":
        os.truncate(path, len(new))
    client = bench.start()
    load_until_nothing_is_new(client)
    if way == "a later hard link":
        outside.hardlink_to(path)
    if way == "a link to a link":
        outside.unlink()
        outside.symlink_to(cubin(kernel("longer")))
    elif way == "a mapping":
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:] = new
    else:
        (path if way == "its name" else outside).write_bytes(new)
    assert next_load(client) == code_of("longer")


@pytest.mark.plain
def test_a_file_among_many_is_overwritten_without_inotify(bench):
    path = crowd_in(bench)
    client = bench.start(LD_PRELOAD=preload(SHIM, PROGRAMS / "breaks_files.so"))
    load_until_nothing_is_new(client)
    path.write_bytes(cubin(kernel("longer")).read_bytes())
    assert next_load(client) == code_of("longer")


@pytest.mark.plain
@pytest.mark.parametrize("habit, loads", [("reuses_descriptors", 1), ("forks", 2)])
def test_a_file_among_many_is_overwritten_despite_the_hosts_habits(bench, habit, loads):
    arguments = habit, cubin(module()), crowd_in(bench), cubin(kernel("longer"))
    done = execute(sys.executable, ROOT / "tests/clients/overwrites.py", *arguments, env=bench.variables({}))
    assert done.returncode == 0 and done.stderr.count("7.cubin: work replaced") == loads, done.stderr


@pytest.mark.plain
@pytest.mark.parametrize("start, read_whole", [(0, False), (64, True)])
def test_a_large_file_that_is_of_no_use_is_not_kept(bench, start, read_whole):
    os.truncate(bench.patch(cubin(kernel("longer")).read_bytes()[:start], "junk.cubin"), 64 << 20)
    client = bench.start()
    assert next_load(client) == code_of("original") and "junk.cubin: not used" in client.log()
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    now, peak = (int(re.search(key + r":\s*(\d+) kB", status)[1]) >> 10 for key in ("VmRSS", "VmHWM"))
    assert now < 32 and (read_whole or peak < 32)


@pytest.mark.portable
def test_half_written_files_and_backups_never_apply(bench):
    whole = cubin(kernel("longer")).read_bytes()
    for name in [
        "edit.cubin~",
        "edit.cubin.bak",
        ".edit.cubin.swp",
        "#edit.cubin#",
        "edit.cubin.tmp",
        ".#edit.cubin",
        "edit.cu",
    ]:
        bench.patch(whole, name)
    os.mkfifo(bench.patches / "pipe.cubin")
    client = bench.start()
    for size in [0, 10, 64, len(whole) // 2, len(whole) - 300, len(whole) - 1]:
        bench.patch(whole[:size])
        assert next_load(client) == code_of("original")
    bench.patch(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert next_load(client) == code_of("original")
    bench.patch(fatbin(kernel("longer"), ["sm_121"]).read_bytes()[:-8])
    assert next_load(client) == code_of("original")
    assert "edit.cubin: work not replaced: the file is cut short" in client.log()
    bench.patch(whole)
    assert next_load(client) == code_of("longer")


def test_under_strict_a_torn_file_fails_only_the_load_that_it_is_for(bench):
    bench.patch(cubin(kernel("longer")).read_bytes()[:2000])
    assert bench.load(cubin(module()), strict=1).result == INVALID_IMAGE
    assert bench.load(cubin(kernel("original", name="other")), strict=1).result == 0


def test_the_directory_is_deleted_recreated_and_swapped(bench, tmp_path):
    bench.patch(cubin(kernel("longer")))
    client = bench.start()
    assert next_load(client) == code_of("longer")
    shutil.rmtree(bench.patches)
    assert next_load(client) == next_load(client) == code_of("original")
    assert client.log().count("No such file or directory") == 1
    bench.patches.mkdir()
    (bench.patches / "edit.cubin").symlink_to("..data/edit.cubin")
    for edit in ("shorter", "barriers"):
        (bench.patches / f"..{edit}").mkdir()
        shutil.copy(cubin(kernel(edit)), bench.patches / f"..{edit}/edit.cubin")
        (bench.patches / "..next").symlink_to(f"..{edit}")
        (bench.patches / "..next").rename(bench.patches / "..data")
        assert next_load(client) == code_of(edit)


@pytest.mark.plain
def test_without_inotify_and_with_a_file_cut_while_it_is_read(bench):
    breaks = {"LD_PRELOAD": preload(SHIM, PROGRAMS / "breaks_files.so")}
    client = bench.start(live=1, **breaks)
    function = client.function(cubin(module()))
    path = bench.patch(cubin(kernel("longer")))
    client.wait_for("swapped live")
    assert client.launch(function).launch == code_of("longer")
    client.finish()
    loaded = bench.load(cubin(module()), TRUNCATE_WHILE_READ=path, **breaks)
    assert code_id(loaded.image) == code_of("original") and "changed while it was being read" in loaded.log

"""What happens to a program that runs for long: contexts come and go, files change many times, a process is killed."""

import itertools
import re
import shutil
import struct
from pathlib import Path

import pytest

from support.bench import MODES, running
from support.elf import code_id
from support.kernels import kernel, module
from support.programs import json_lines, wait_until
from support.toolkit import cubin

every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def version(number, name="work"):
    image = cubin(kernel("out[i] = in[i] * 1234.5f;", name)).read_bytes()
    return image.replace(struct.pack("<f", 1234.5), struct.pack("<f", 1234.5 + number))


@pytest.mark.threaded
@every_mode
@pytest.mark.parametrize("call", ["cuCtxDestroy_v2", "cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxReset_v2"])
def test_a_contexts_handle_is_reused_before_its_end_returns(bench, mode, call):
    """The driver checks an image's bytes at its unload, and the allocator spoils what is freed."""
    edit = code_id(bench.patch(cubin(kernel("longer"))))
    client = bench.start(TEST_DRIVER_ENDS_AWAIT_A_LOAD=1, MALLOC_PERTURB_=165, **mode)

    def enter():
        context = client.do("retain_primary" if "Primary" in call else "new_context")
        client.do("use_context", context=context)
        return context, client.function(cubin(module()))

    first, function = enter()
    assert edit in running(client, function)
    client.do("end_meanwhile", call=call, context=first)
    wait_until(lambda: bench.calls("destroyed"), client.log)
    second, function = enter()
    client.do("join")
    assert second == first and edit in running(client, function)
    if mode:
        edit = code_id(bench.patch(cubin(kernel("shorter"))))
        client.wait_for("change 1")
        assert edit in running(client, function)
    client.do("unload", module=client.module)


@pytest.mark.parametrize("how", ["a release that is not the last", "an end that fails"])
def test_a_context_that_survives(bench, how):
    client = bench.start(live=1, TEST_DRIVER_FAIL_CALL="cuCtxDestroy_v2")
    for _ in range(2):
        client.do("use_context", context=(context := client.do("retain_primary")))
    function = client.function(cubin(module()))
    if how == "an end that fails":
        assert client.ask("destroy_context", context=context).result
    else:
        client.do("release_primary")
    edit = bench.patch(cubin(kernel("longer")))
    client.wait_for("swapped live")
    assert running(client, function) == {code_id(edit)}


@pytest.mark.portable
@pytest.mark.threaded
@pytest.mark.parametrize("mode", [{}, {"live": 1}, {"ab": 1, "profile": 1, "report": "events", "dump": "dump"}])
def test_a_churn_of_threads_contexts_and_files(bench, mode):
    edits = [shutil.copy(cubin(kernel(edit)), bench.directory / edit) for edit in ("longer", "shorter")]
    arguments = [cubin(module()), bench.patches / "edit.cubin", *edits, 150]
    log = bench.run("hosts", "churn", *arguments, TEST_DRIVER_DEVICES="121,121", TEST_DRIVER_LOG=None, **mode).stderr
    assert "work replaced" in log and "not swapped" not in log and "not timed:" not in log


@pytest.mark.plain
@pytest.mark.parametrize("mode", ["live", "profile", "ab"])
def test_our_threads_do_not_outlive_the_programs(bench, mode):
    bench.run("hosts", "ends_its_thread", cubin(module()), **{mode: 1})


@pytest.mark.parametrize("destroyed", [True, False])
def test_a_capture_that_never_ends_stops_nothing(bench, destroyed):
    client = bench.start(live=1, profile=1)
    function, stream = client.function(cubin(module())), client.do("new_stream")
    client.do("begin_capture", stream=stream)
    if destroyed:
        client.do("destroy_stream", stream=stream)
    edit = bench.patch(cubin(kernel("longer")))
    client.wait_for("swapped live")
    assert running(client, function) == {code_id(edit)} and re.search(r"100.0% +2 .* work", client.finish())


def test_a_library_with_no_context_changes_at_its_next_launch(bench):
    client = bench.start(live=1)
    client.do("use_context", context=0)
    function = client.kernel(cubin(module()))
    edit = bench.patch(cubin(kernel("longer")))
    client.wait_for("work changes at its next launch")
    assert "swapped live" not in client.log()
    client.do("use_context", context=client.context)
    assert running(client, function) == {code_id(edit)} and "swapped live" in client.log()


def test_a_replacement_that_does_not_load_leaves_the_last_one(bench):
    client = bench.start(live=1, TEST_DRIVER_REJECT=code_id(cubin(kernel("shorter"))))
    function = client.function(cubin(module()))
    for edit, text in [("longer", "swapped live"), ("shorter", "not swapped")]:
        bench.patch(cubin(kernel(edit)))
        client.wait_for(text)
        assert running(client, function) == {code_id(cubin(kernel("longer")))}


def test_every_swap_is_told_with_its_version(bench):
    client = bench.start(live=1, report="events")
    function = client.function(cubin(module()))
    for number in range(1, 41):
        bench.patch(version(number % 2))
        client.wait_for("swapped live", number)
        assert running(client, function) == {code_id(version(number % 2))}
    told = re.findall(r"swapped live \(version (\w+), change (\d+)\)", client.finish())
    events = json_lines(bench.directory / "events")
    assert told == [(event["file_hash"], str(event["change"])) for event in events if event["event"] == "swap"]
    assert len({hashed for hashed, _ in told}) == 2 and len(set(told)) == 40
    loaded = len(bench.calls("image")) - len(bench.calls("cuModuleUnload"))
    assert loaded <= 1 + 1 + 16 + 1, "the program's, the one that runs, and those kept after their turn"


@pytest.mark.plain
def test_thousands_of_versions_fill_no_table(bench):
    """Each is new to the process, as in a search that generates kernels."""
    client = bench.start(ab=1, TEST_DRIVER_LOG=None, TEST_DRIVER_REUSES_HANDLES=1)
    image = shutil.copy(cubin(module()), bench.directory)
    for number in range(1, 3001):
        bench.patch(version(number))
        client.do("unload", module=client.do("load", call="cuModuleLoad", path=Path(image).name))
    log = client.finish()
    assert log.count("it now alternates") == 3000 and "not swapped" not in log


@pytest.mark.parametrize("change", ["edit", "delete"])
def test_the_advice_on_several_kernels_works(bench, change):
    bench.configure("templates: [{replacement: edit.cubin}]")
    edit = bench.patch(cubin(module("longer", after="shorter")))
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    if change == "edit":
        bench.patch(cubin(module("shorter", after="longer")))
    else:
        edit.unlink()
    client.wait_for("set `independent`", 2)
    assert running(client, function) == {code_id(cubin(kernel("longer")))}
    bench.configure("templates: [{replacement: edit.cubin, independent: true}]")
    client.wait_for(", change ", 2)
    assert running(client, function) == {code_id(cubin(kernel("shorter" if change == "edit" else "original")))}


@pytest.mark.parametrize("mode", ["live", "ab"])
@pytest.mark.parametrize("at_load", range(4))
def test_three_files_share_a_variable_in_any_order(bench, mode, at_load):
    for order in itertools.permutations(["before", "work", "after"]):
        for path in bench.patches.iterdir():
            path.unlink()
        files = [(cubin("__device__ int seen;" + kernel("out[i] = ++seen;", name)), f"{name}.cubin") for name in order]
        for file in files[:at_load]:
            bench.patch(*file)
        client = bench.start(**{mode: 1})
        client.function(cubin(module()))
        for number, file in enumerate(files[at_load:], 1):
            bench.patch(*file)
            client.wait_for(f"change {number})")
        for name in order:
            client.launch(client.do("get_function", module=client.module, name=name), count=2)
        seen = [call.addresses for call in bench.calls("launch")[-6:] if call.addresses]
        assert len(seen) >= 3 and len({tuple(addresses) for addresses in seen}) == 1, order
        client.finish()


@pytest.mark.parametrize("left", [0, 60], ids=["no line", "half a line"])
def test_a_dump_whose_process_was_killed_is_completed(bench, left):
    index = bench.directory / "dump/index.jsonl"
    bench.load(cubin(module()), dump="dump")
    line = index.read_text()
    index.write_text(line[:left])
    for _ in range(2):
        bench.load(cubin(module()), dump="dump")
    assert index.read_text() == (line[:left] + "\n" if left else "") + line

"""Whatever goes wrong, the program gets its own code or a right splice, and the user a message."""

import itertools
import shutil
from pathlib import Path

import pytest

from support.elf import code_id
from support.kernels import STATE, kernel, module, stateful
from support.programs import PROGRAMS, SHIM, execute, preload
from support.toolkit import cubin, fatbin, run


def launched(bench):
    return [call.launch for call in bench.calls("launch")]


@pytest.fixture
def edit(bench):
    return code_id(bench.patch(cubin(kernel("longer"))))


@pytest.mark.portable
@pytest.mark.threaded
@pytest.mark.parametrize("settings", [{}, {"live": 1}, {"profile": 1, "dump": "dump", "report": "events"}])
def test_threads(bench, edit, settings):
    bench.run("hosts", "threads", cubin(module()), **settings)
    assert set(launched(bench)) == {edit} and len(launched(bench)) >= 28


@pytest.mark.plain
@pytest.mark.parametrize("settings", [{}, {"live": 1, "profile": 1}])
def test_fork_during_a_splice(bench, edit, settings):
    bench.run("hosts", "forks", cubin(module()), **settings)
    assert set(launched(bench)) == {edit}


@pytest.mark.plain
def test_loads_forks_and_exits_while_another_thread_holds_the_list_of_libraries(bench, edit):
    bench.run("hosts", "holds_library_list", cubin(module()), profile=1, report="events")
    assert launched(bench) == [edit] * 3


@pytest.mark.plain
def test_exit_with_a_guard_page_in_its_data_after_the_main_thread_has_ended(bench, edit):
    bench.run("hosts", "guards_its_data", cubin(module()), report="events")
    assert launched(bench) == [edit]


def test_a_child_that_loads_nothing_leaves_the_report_to_its_parent(bench):
    bench.patch(cubin(kernel("longer", name="elsewhere")))
    assert bench.run("hosts", "idle_child", cubin(module())).stderr.count("never applied") == 1


@pytest.mark.threaded
@pytest.mark.parametrize("settings", [{}, {"ab": 1, "profile": 1, "report": "events"}])
def test_exit_while_other_threads_load_and_launch(bench, edit, settings):
    for _ in range(5):
        bench.run("hosts", "exit_under_load", cubin(module()), ASAN_OPTIONS="detect_leaks=0", **settings)
    assert edit in launched(bench) and set(launched(bench)) <= {edit, code_id(cubin(module()))}


@pytest.mark.portable
@pytest.mark.parametrize("shim_first", [True, False])
def test_loads_from_a_constructor_and_a_destructor(bench, edit, shim_first):
    order = [SHIM, PROGRAMS / "early_loader.so"][:: 1 if shim_first else -1]
    bench.run("look_ups", "default", "-", LD_PRELOAD=preload(*order), EARLY_LOADER_IMAGE=cubin(module()))
    assert [code_id(bench.image(position)) for position in range(2)] == [edit, edit]


@pytest.mark.plain
def test_a_thread_with_a_small_stack(bench, edit):
    bench.configure("templates: [{replacement: edit.cubin, functions: ['*o*k']}]")
    bench.run(
        "hosts",
        "small_stack",
        fatbin(module(), ["sm_121"], "--compress-mode=size"),
        ab=1,
        profile=1,
        dump="dump",
        report="events",
    )
    bench.run("hosts", "small_stack", cubin(module()))
    assert launched(bench)[-1] == edit


def test_a_host_that_closes_every_descriptor(bench, edit):
    bench.run("hosts", "closes_descriptors", cubin(module()), "own", log_file="log", report="events", live=1)
    assert launched(bench) == [edit, edit] and (bench.directory / "log").read_text().count("work replaced") == 2


def test_a_closed_stderr_is_not_the_hosts_next_file(bench, edit):
    bench.run("hosts", "closes_stderr", cubin(module()), "own")
    assert launched(bench) == [edit, edit] and (bench.directory / "own").read_text() == ""


def test_a_broken_stderr_and_a_file_size_limit_raise_no_signal(bench, edit):
    bench.run("hosts", "broken_stderr", cubin(module()))
    assert launched(bench) == [edit]
    said = bench.run(
        "hosts",
        "file_size_limit",
        cubin(module()),
        dump="dump",
        report="events",
        TEST_DRIVER_LOG=None,
        GCOV_PREFIX="/dev/null",
    ).stderr
    assert (
        "work replaced" in said and said.count("File too large") == 2 and not list((bench.directory / "dump").iterdir())
    )


def test_a_full_disk(bench, edit):
    said = bench.run(
        "hosts", "threads", cubin(module()), report="/dev/full", log_file="/dev/full", dump="/dev/full/dump"
    ).stderr
    assert set(launched(bench)) == {edit}
    for message in [
        "events are being lost: /dev/full: No space left",
        "the log goes to stderr",
        "the dump in /dev/full/dump is incomplete",
    ]:
        assert said.count(message) == 1


def test_relative_paths_outlast_a_change_of_directory(bench, edit):
    bench.run("hosts", "changes_directory", cubin(module()), dir="patches", report="events")
    assert launched(bench) == [edit] and (bench.directory / "events").exists()


@pytest.mark.plain
def test_signals_stay_the_hosts(bench):
    bench.run("hosts", "waits_for_signal", cubin(module()), live=1)


@pytest.mark.parametrize("image", ["cubin", "fatbin"])
def test_an_image_whose_headers_point_past_its_memory(bench, edit, image):
    path = cubin(module()) if image == "cubin" else fatbin(module(), ["sm_121"])
    bench.run("hosts", "image_at_a_cliff", path, TEST_DRIVER_FAIL_CALL="cuModuleLoadData")


@pytest.mark.plain
@pytest.mark.parametrize("shim_first", [True, False])
@pytest.mark.parametrize("other", ["jemalloc", "its own libraries", "libasan.so", "libtsan.so", "libubsan.so"])
def test_other_preloads(bench, edit, other, shim_first):
    library = {
        "jemalloc": next(Path("/usr/lib").glob("*/libjemalloc.so.2")),
        "its own libraries": PROGRAMS / "carries_libraries.so",
    }.get(other)
    order = [SHIM, library or run("cc", f"-print-file-name={other}").strip()][:: 1 if shim_first else -1]
    bench.configure("report: events")
    variables = bench.variables(
        {"LD_PRELOAD": preload(*order), "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
    )
    done = execute(
        "setarch",
        "-R",
        "env",
        f"LD_PRELOAD={variables.pop('LD_PRELOAD')}",
        PROGRAMS / "hosts",
        "once",
        fatbin(module(), ["sm_121"], "--compress-mode=size"),
        env=variables,
    )
    assert done.returncode == 0 and launched(bench) == [edit], done.stderr


SCENARIOS = {
    "splice": {"dump": "dump", "report": "events"},
    "ab": {"ab": 1, "profile": 1, "report": "events"},
    "retry": {"TEST_DRIVER_RESERVED_SYMBOLS": 1},
}


def each_in_turn(bench, scenario, failing, failed):
    """Runs with the first, second, ... step failing, until a run has no such step. Yields each run."""
    rebuilt = cubin(stateful('printf("%d", counter + bias);', "#include <cstdio>\n" + STATE))
    bench.patch(rebuilt)
    bench.configure("templates: [{replacement: edit.cubin, functions: work}]")
    image = fatbin(stateful(), ["sm_121"], "--compress-mode=size")
    for number in itertools.count(1):
        for path in (bench.driver_log, bench.directory / "dump"):
            shutil.rmtree(path, ignore_errors=True)
        bench.driver_log.mkdir()
        done = execute(
            PROGRAMS / "hosts",
            "several_launches",
            image,
            env=bench.variables(SCENARIOS[scenario] | failing(number)),
            cwd=bench.directory,
        )
        assert "violation" not in done.stderr and set(launched(bench)) <= {code_id(rebuilt), code_id(cubin(stateful()))}
        if not failed(done):
            assert number > 10 and code_id(rebuilt) in launched(bench)
            return
        yield done, code_id(rebuilt) in launched(bench)


@pytest.mark.plain
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_allocation_fails_in_turn(bench, scenario):
    def failing(number):
        return {"FAIL_ALLOCATION": number, "LD_PRELOAD": preload(SHIM, PROGRAMS / "fails_allocation.so")}

    for done, spliced in each_in_turn(bench, scenario, failing, lambda done: "failed one" in done.stderr):
        # Where the driver refuses the program's own image, failing is what the program would have had without us.
        assert done.returncode == 0 or (scenario == "retry" and done.returncode == 3), done.stderr
        assert spliced or "memory" in done.stderr.replace("shared-memory", ""), done.stderr


@pytest.mark.parametrize("scenario", ["splice", "ab"])
def test_each_driver_call_fails_in_turn(bench, scenario):
    def failing(number):
        return {"TEST_DRIVER_FAIL_CALL": "*", "TEST_DRIVER_FAIL_NUMBER": number, "ASAN_OPTIONS": "detect_leaks=0"}

    own = {
        "cuInit",
        "cuDevicePrimaryCtxRetain",
        "cuModuleLoadData",
        "cuModuleGetFunction",
        "cuLaunchKernel",
        "cuModuleUnload",
    }
    for done, spliced in each_in_turn(bench, scenario, failing, lambda done: bench.calls("injected")):
        call = bench.calls("injected")[0].call
        assert done.returncode == 0 or (done.returncode == 3 and call in own), f"{call}\n{done.stderr}"
        assert spliced or done.returncode or "not swapped" in done.stderr or "not replaced" in done.stderr, (
            f"{call}\n{done.stderr}"
        )


@pytest.mark.plain
@pytest.mark.parametrize("settings", [{}, {"ab": 1, "profile": 1, "report": "events"}])
def test_loads_and_unloads_leave_nothing_behind(bench, edit, settings):
    done = bench.run(
        "hosts", "many_loads", cubin(module()), 3000, TEST_DRIVER_LOG=None, TEST_DRIVER_REUSES_HANDLES=1, **settings
    )
    before, after = map(int, done.stdout.split())
    assert after - before < 3000 * 32, "less than the smallest allocation for each"

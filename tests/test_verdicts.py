"""A/B and the profile must not mislead: on uneven times, over contexts and processes, and however the program ends."""

import json
import re
import signal

import pytest

from support.elf import code_id
from support.kernels import kernel, module, stateful
from support.programs import PROGRAMS, execute, report, wait_until
from support.toolkit import cubin


@pytest.fixture
def start(bench):
    def begin(report="events", **settings):
        edit = bench.patch(cubin(kernel("longer")))
        settings = {"ab": 1, "TEST_DRIVER_LOG": None} | settings
        client = bench.start(report=report, TEST_DRIVER_SCALED_CODE=code_id(edit), **settings)
        return client, client.function(cubin(module()))

    return begin


def logged(log):
    ((verdict, ratio, low, high),) = re.findall(r"work: (\w+): ratio (\S+) \(95% interval (\S+) to (\S+)\)", log)
    return verdict, [ratio, low, high]


def reported(result):
    return result["verdict"], [f"{figure:.3f}" for figure in [result["ratio"], *result["interval"]]]


@pytest.mark.parametrize(
    "usual, rare, ratio, medians",
    [("20,19", "20,200", 408 / 220, (20, 19)), ("10,9", "1000,1500", 1590 / 1100, (10, 9))],
    ids=["a slow tail", "slow on large arguments"],
)
def test_rare_slow_launches_count(bench, start, usual, rare, ratio, medians):
    client, function = start()
    client.do("launch", function=function, count=88000, us=usual, rare_us=rare, rare_every=11)
    log = client.finish()
    (result,) = report(bench.directory / "events")["ab"]
    assert (result["verdict"], result["ratio"]) == ("slower", pytest.approx(ratio * (1 - 0.04), rel=0.15))
    assert (result["original_median_us"], result["replacement_median_us"]) == pytest.approx(medians, rel=0.02)
    assert logged(log) == reported(result) and "rests on 100.0% of 88000 launches and 100.0% of their time" in log


def test_one_launch_that_holds_most_of_the_time_leaves_it_open(start):
    client, function = start()
    client.do("launch", function=function, count=2000, us="20,10")
    client.do("launch", function=function, grid=7, us="1e6,1e6")
    assert "work: inconclusive" in client.finish()


def test_shapes_that_never_recur_all_count(bench, start):
    client, function = start()
    client.do("launch", function=function, count=64, shapes=64, us="20,10")
    client.do("launch", function=function, count=5000, shapes=5000, grid=1000, us="20,30")
    client.finish()
    (result,) = report(bench.directory / "events")["ab"]
    assert (result["verdict"], result["timed"], result["ratio"]) == ("slower", 5064, pytest.approx(1.487, rel=0.03))


def test_the_log_and_report_agree_over_contexts_and_processes(bench, start):
    client, function = start("both")
    client.do("launch", function=function, count=2000, us="1000,1200")
    client.do("new_context")
    client.do("launch", function=client.function(cubin(module())), count=2000, us="10,5")
    log = client.finish()
    (together,) = report(bench.directory / "both")["ab"]
    assert logged(log) == reported(together) and together["ratio"] == pytest.approx(1205 / 1010, rel=0.01)

    for name, times in [("first", "1000,1200"), ("second", "10,5")]:
        client, function = start(name)
        client.do("launch", function=function, count=2000, us=times)
        client.finish()
    (merged,) = report(bench.directory / "first", bench.directory / "second")["ab"]
    assert merged["verdict"] == "slower" and merged["interval"] == pytest.approx(together["interval"], rel=0.01)


def test_two_bodies_with_one_name_are_two_results(bench, start):
    bench.configure("templates: [{replacement: edit.cubin, code: any}]")
    client, function = start()
    client.do("launch", function=function, count=400, us="20,40")
    client.do("launch", function=client.function(cubin(kernel("shorter"))), count=400, us="80,40")
    assert client.finish().count("A/B: edit.cubin: work") == 2
    results = report(bench.directory / "events")["ab"]
    assert [result["verdict"] for result in results] == ["slower", "faster"]
    assert results[0]["code"] != results[1]["code"]


def test_launches_that_the_replacement_cannot_take_leave_it_open(bench):
    bench.patch(cubin(stateful("out[i] = bias;")))
    client = bench.start(ab=1, report="events", TEST_DRIVER_LOG=None)
    function = client.function(cubin(stateful()))
    client.do("launch", function=function, count=200)
    client.do("launch", function=function, count=1000, stream=client.do("new_stream"))
    client.finish()
    (result,) = report(bench.directory / "events")["ab"]
    assert (result["verdict"], result["launches"], result["unknown"]) == ("inconclusive", 1200, 1000)


@pytest.mark.threaded
def test_a_file_that_goes_and_comes_back_is_one_result(bench, start):
    client, function = start()
    client.do("launch", function=function, count=600, us="20,40")
    (bench.patches / "edit.cubin").rename(bench.directory / "away")
    client.wait_for("work: slower")
    bench.patch(bench.directory / "away")
    client.wait_for("work replaced", times=2)
    client.do("launch", function=function, count=60, us="20,10")
    client.finish()
    assert [(each["verdict"], each["launches"]) for each in report(bench.directory / "events")["ab"]] == [
        ("slower", 660)
    ]


@pytest.mark.parametrize("us, short", [("3,2", True), ("30,20", False)])
def test_a_kernel_that_is_shorter_than_its_launch(bench, start, us, short):
    client, function = start()
    client.do("launch", function=function, count=100, us=us)
    assert (
        ("the launch itself dominates" in client.finish())
        == short
        == report(bench.directory / "events")["ab"][0]["short"]
    )


def test_the_arms_differ_only_in_their_code(bench):
    edit = bench.patch(cubin(stateful("out[i] = bias + 1;")))
    client = bench.start(ab=1)
    client.launch(client.kernel(cubin(stateful())), count=40)
    calls = [call for call in bench.calls() if call.call != "destroyed"]
    launches = [call for call in calls if hasattr(call, "launch")]
    assert {call.launch for call in launches} == {code_id(edit), code_id(cubin(stateful()))}
    assert not any(call.by_kernel for call in launches)
    each = ["cuMemcpyDtoDAsync_v2", "cuEventRecord", "cuLaunchKernel", "cuEventRecord"]
    assert [call.call for call in calls] == ["cuLibraryLoadData", "cuModuleLoadData", *each * 40]
    assert {call.size for call in calls if hasattr(call, "size")} == {4}, "only `bias`"


def test_timing_goes_on_while_one_kernel_never_ends(bench, start):
    client, function = start(profile=1)
    endless = client.do("get_function", module=client.module, name="after")
    client.do("launch", function=endless, stream=client.do("new_stream"), us="-1,-1")
    client.do("launch", function=function, count=20000, us="1000,900")
    log = client.finish()
    results = report(bench.directory / "events")
    work, after = results["profile"]
    assert (results["ab"][0]["verdict"], results["ab"][0]["timed"]) == ("faster", 20000)
    assert (work["total_us"], after["total_us"], after["launches"]) == (pytest.approx(19e6, rel=0.01), None, 1)
    assert re.search(r" - +1  untimed .* after", log) and " 0.0 us" not in log


def test_the_profile_counts_all_and_times_a_fair_sample(bench, start):
    client, function = start(ab=None, profile=1)
    client.do("launch", function=function, count=100, us="1,1")
    client.do("launch", function=function, count=1280000, us="2,2", rare_us="18,18", rare_every=2)
    client.finish()
    (work,) = report(bench.directory / "events")["profile"]
    assert (work["launches"], work["total_us"]) == (1280100, pytest.approx(12.8e6, rel=0.08))
    assert 4000 < work["timed"] < 6500


def test_a_lazy_load_is_not_timed(bench):
    client = bench.start(profile=1, report="events", TEST_DRIVER_NOISE=0)
    client.launch(client.kernel(cubin(module())), us="5,5")
    client.finish()
    assert report(bench.directory / "events")["profile"][0]["total_us"] == pytest.approx(5)


def test_a_launch_that_fails_is_not_counted(bench, start):
    client, function = start(profile=1)
    client.do("launch", function=function, count=10)
    assert all(client.ask("launch", function=function, shared=1 << 20).result for _ in range(4))
    assert "not swapped" not in client.finish()
    results = report(bench.directory / "events")
    assert results["profile"][0]["launches"] == results["ab"][0]["launches"] == 10


@pytest.mark.portable
@pytest.mark.threaded
def test_exit_without_handlers_reports_as_exit_does(bench, start):
    bench.patch(cubin(kernel("longer", "elsewhere")), "miss.cubin")
    client, function = start(profile=1)
    client.do("launch", function=function, count=400, us="20,10")
    client.process.communicate("_exit status=7\n")
    results = report(bench.directory / "events")
    assert (
        client.process.returncode == 7 and "work: faster" in client.log() and "miss.cubin never applied" in client.log()
    )
    assert [(r["launches"], r["provisional"]) for r in results["ab"] + results["profile"]] == [(400, False)] * 2

    client = bench.start()
    client.function(cubin(module()))
    client.process.communicate("_exit\n")
    assert "miss.cubin never applied" in client.log()


@pytest.mark.plain
@pytest.mark.parametrize("profile", [None, 1])
def test_exit_from_a_signal_handler(bench, profile):
    done = execute(PROGRAMS / "hosts", "exits_in_a_handler", cubin(module()), env=bench.variables({"profile": profile}))
    assert done.returncode == signal.SIGTERM and bool(re.search(r" 10 .* work\n", done.stderr)) == bool(profile)


@pytest.mark.threaded
def test_the_event_file_keeps_up_without_growing(bench, start):
    client, function = start(profile=1)
    events = bench.directory / "events"

    def launch_and_await(count, total):
        client.do("launch", function=function, count=count)
        wait_until(lambda: [r["launches"] for kind in ("ab", "profile") for r in report(events)[kind]] == [total] * 2)
        return events.stat().st_size

    launch_and_await(1000, 1000)
    sizes = [launch_and_await(100000, 101000), *(launch_and_await(1, total) for total in range(101001, 101005))]
    assert sizes[-1] == sizes[1]
    events.rename(bench.directory / "rotated")
    events.write_text('{"v": 1, "event": "note", "reason": "kept"}\n' * 1000)
    launch_and_await(1, 101005)
    client.process.terminate()
    client.process.communicate()
    assert client.process.returncode == -signal.SIGTERM and report(events)["other"][0]["times"] == 1000


@pytest.mark.parametrize("everything", [0, 1])
def test_the_profile_dumps_what_was_launched(bench, everything):
    client = bench.start(profile=1, dump="dump", dump_all=everything, dir=None)
    client.do("load", path=cubin(kernel("longer")))
    client.launch(client.function(cubin(module())))
    index = (bench.directory / "dump/index.jsonl").read_text().splitlines()
    assert len(index) == len(list(bench.directory.glob("dump/*.cubin"))) == 1 + everything
    assert (bench.directory / "dump" / json.loads(index[-1])["file"]).read_bytes() == cubin(module()).read_bytes()

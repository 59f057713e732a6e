"""A/B and the profile, on the test driver's simulated clock."""

import signal
from collections import Counter

import pytest

from support.elf import code_id
from support.kernels import kernel, module
from support.programs import cubinshim, functions_in, report, wait_until
from support.toolkit import cubin


def compare(bench, scale, launches, words=None, **settings):
    edit = bench.patch(cubin(kernel("longer")))
    events = bench.directory / f"events-{len(bench.clients)}"
    client = bench.start(
        ab=1, report=events, TEST_DRIVER_SCALED_CODE=code_id(edit), TEST_DRIVER_SCALE=scale, **settings
    )
    client.do("launch", function=client.function(cubin(module())), count=launches, **words or {})
    return client, events


@pytest.mark.portable
def test_each_launch_runs_once_in_balanced_random_order(bench):
    client, _ = compare(bench, 1, 400)
    assert bench.calls("image")[0].pointer and bench.image(0).read_bytes() == cubin(module()).read_bytes()
    order = [call.launch == code_id(cubin(module())) for call in bench.calls("launch")]
    pairs = Counter(zip(order[::2], order[1::2], strict=True))
    assert len(order) == 400 and pairs.keys() == {(True, False), (False, True)} and min(pairs.values()) > 70
    client.finish()
    assert not bench.calls("waited")


@pytest.mark.portable
@pytest.mark.parametrize("scale, verdict", [(0.9, "faster"), (1.1, "slower"), (1.0, "same")])
def test_verdicts(bench, scale, verdict):
    client, events = compare(bench, scale, 6000, {"shapes": 3}, TEST_DRIVER_DRIFT=0.2, TEST_DRIVER_LAG=40)
    assert f"A/B: edit.cubin: work: {verdict}: ratio" in client.finish()
    (result,) = report(events)["ab"]
    assert (result["function"], result["verdict"], result["provisional"], result["launches"]) == (
        "work",
        verdict,
        False,
        6000,
    )
    assert result["interval"][0] < result["ratio"] < result["interval"][1]
    assert result["ratio"] == pytest.approx(scale, rel=0.01)
    assert sorted(shape["grid"][0] for shape in result["shapes"]) == [1, 4, 7]
    assert all(
        shape["ratio"] == pytest.approx(scale, rel=0.02) and 1980 < shape["timed"] < 2000 for shape in result["shapes"]
    )
    table = cubinshim("report", events).stdout
    assert f"\n{verdict} " in table and table.count("replacement ") >= 3 and "█" in table


def test_too_few_launches_say_how_many_more(bench):
    client, events = compare(bench, 0.5, 20)
    assert "inconclusive; about 10 more launches are needed" in client.finish()
    assert report(events)["ab"][0]["verdict"] == "inconclusive"
    client, events = compare(bench, 0.5, 60)
    assert "faster" in client.finish()


def test_a_kernel_of_a_few_timer_ticks(bench):
    client, events = compare(bench, 1.03, 8000, TEST_DRIVER_TICK_US=10, TEST_DRIVER_NOISE=0.001, TEST_DRIVER_LOG=None)
    client.finish()
    assert report(events)["ab"][0]["verdict"] == "slower"


@pytest.mark.parametrize(
    "call, given, stream",
    [
        ("cuLaunchKernel", False, "legacy"),
        ("cuLaunchKernelEx_ptsz", False, "per-thread"),
        ("cuLaunchKernel_ptsz", True, "own"),
    ],
)
def test_events_go_on_the_programs_stream(bench, call, given, stream):
    bench.patch(cubin(kernel("longer")))
    client = bench.start(ab=1)
    client.launch(client.function(cubin(module())), call=call, count=20, stream=client.do("new_stream") if given else 0)
    assert {record.stream for record in bench.calls("cuEventRecord")} == {stream}


def test_a_file_with_no_difference_is_a_control(bench):
    bench.patch(cubin(module()))
    client = bench.start(ab=1, report="events", TEST_DRIVER_LOG=None)
    functions = [client.function(cubin(module())), client.do("get_function", module=client.module, name="after")]
    for function in functions:
        client.do("launch", function=function, count=2000)
    assert client.finish().count("A/A control") == 3
    results = {result["function"]: result for result in report(bench.directory / "events")["ab"]}
    assert [(results[name]["verdict"], results[name]["control"]) for name in ("work", "after")] == [("same", True)] * 2


def test_programmatic_dependent_launch_is_flagged(bench):
    client, events = compare(bench, 1, 50, {"call": "cuLaunchKernelEx", "attribute": 6})
    assert "programmatic dependent launch" in client.finish() and report(events)["ab"][0]["programmatic_launch"]


@pytest.mark.threaded
def test_results_while_running_and_after_a_kill(bench):
    client, events = compare(bench, 0.8, 500)
    wait_until(lambda: [result["verdict"] for result in report(events)["ab"]] == ["faster"])
    client.process.send_signal(signal.SIGKILL)
    client.process.communicate()
    with events.open("a") as file:
        file.write('{"v": 1, "event": "ab", "func')
    assert report(events)["ab"][0]["provisional"] and "provisional" in cubinshim("report", events).stdout


def test_a_new_version_of_the_file_is_a_new_comparison(bench):
    client, events = compare(bench, 0.8, 500)
    function = client.do("get_function", module=client.module, name="work")
    bench.patch(cubin(kernel("shorter")))
    client.wait_for("work: faster")
    client.do("launch", function=function, count=2000)
    assert "work: same" in client.finish()
    assert [(result["verdict"], result["launches"]) for result in report(events)["ab"]] == [("same", 2000)]


def test_processes_are_merged(bench):
    runs = [compare(bench, 0.95, 20000, TEST_DRIVER_LOG=None, TEST_DRIVER_SEED=seed) for seed in (1, 2)]
    for client, _ in runs:
        client.finish()
    (one,), (both,) = report(runs[0][1])["ab"], report(runs[0][1], runs[1][1])["ab"]
    assert (both["launches"], len(both["shapes"]), sum(both["shapes"][0]["histogram"]["original"])) == (
        40000,
        1,
        20000,
    )
    assert 0.55 < (both["interval"][1] - both["interval"][0]) / (one["interval"][1] - one["interval"][0]) < 0.85


def test_memory_and_the_event_file_stay_bounded(bench):
    client, events = compare(bench, 0.9, 60000, TEST_DRIVER_LOG=None)
    client.do("launch", function=client.do("get_function", module=client.module, name="work"), count=20000, shapes=500)
    client.finish()
    shapes = report(events)["ab"][0]["shapes"]
    assert len(shapes) == 65 and sum(shape["timed"] for shape in shapes) == 80000 and events.stat().st_size < 1 << 20


@pytest.mark.portable
def test_the_profile(bench):
    client = bench.start(profile=1, dump="dump", report="events", dir=None, TEST_DRIVER_NOISE=0)
    threads = client.do("threads")
    handle = client.do("load", call="cuModuleLoad", path=cubin(module()))
    for name, words in [("work", {"count": 30, "shapes": 2, "shared": 512}), ("after", {"count": 400})]:
        client.do("launch", function=client.do("get_function", module=handle, name=name), **words)
    assert client.do("threads") == threads + 1, "only the reporter"
    summary, _, first, second = (line.split() for line in client.finish().splitlines())
    assert summary[2:5] == ["2", "kernels,", "430"]
    assert (first[2], first[-1], second[2], second[-1]) == ("400", "after", "30", "work")
    inspected = {f["name"]: f for f in functions_in(cubin(module()))}
    after, work = report(bench.directory / "events")["profile"]
    assert work["total_us"] == pytest.approx(inspected["work"]["size"] / 16 * 15 * (1 + 4), rel=1e-3)
    assert (after["code"], after["library"]) == (inspected["after"]["code"], str(cubin(module())))
    assert (bench.directory / after["dump"]).read_bytes() == cubin(module()).read_bytes()
    assert "Profile: 2 kernels, 430 launches " in cubinshim("report", bench.directory / "events").stdout

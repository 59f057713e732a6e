"""Several files for one kernel under A/B."""

import struct
from collections import Counter

import pytest

from support.elf import code_id
from support.kernels import kernel, module
from support.programs import cubinshim, report
from support.toolkit import cubin

MARK = 1234.5


def candidate(bench, number):
    image = cubin(kernel(f"out[i] = in[i] * {MARK}f;")).read_bytes()
    return bench.patch(image.replace(struct.pack("<f", MARK), struct.pack("<f", number + 2)), f"{number:02}.cubin")


def results(bench):
    return report(bench.directory / "events")["ab"]


def test_fifty_are_ranked_overall_and_for_each_shape(bench):
    files = [candidate(bench, number) for number in range(50)]
    client = bench.start(ab=1, report="events", TEST_DRIVER_LOG=None, TEST_DRIVER_SCALED_CODE=code_id(files[17]))
    function = client.function(cubin(module()))
    client.do("launch", function=function, count=40000, us="100,50")
    client.do("launch", function=function, count=40000, us="20,30", grid=2)
    client.finish()
    best, *rest = results(bench)
    assert (best["file"], best["rank"], best["verdict"], best["candidates"]) == ("17.cubin", 1, "faster", 50)
    assert best["ratio"] == pytest.approx(80 / 120, rel=0.05)
    assert {shape["grid"][0]: shape["rank"] for shape in best["shapes"]} == {1: 1, 2: 50}
    assert [each["rank"] for each in rest] == list(range(2, 51))
    assert {each["verdict"] for each in rest} <= {"same", "inconclusive"}
    assert sum(each["launches"] for each in [best, *rest]) == 80000
    assert "by their ratios:\n    overall: 1. 17.cubin" in cubinshim("report", bench.directory / "events").stdout


@pytest.mark.threaded
def test_one_that_is_clearly_slower_stops(bench):
    slow, equal = candidate(bench, 0), candidate(bench, 1)
    client = bench.start(ab=1, report="events", TEST_DRIVER_SCALED_CODE=code_id(slow))
    function = client.function(cubin(module()))
    client.do("launch", function=function, count=1000, us="20,40")
    client.wait_for("is no longer run")
    client.do("launch", function=function, count=100, us="20,40")
    last = Counter(call.launch for call in bench.calls("launch")[-100:])
    assert last == {code_id(equal): 50, code_id(cubin(module())): 50}
    client.finish()
    assert [(each["file"], each["stopped"]) for each in results(bench)] == [("01.cubin", False), ("00.cubin", True)]


@pytest.mark.threaded
def test_one_that_has_stopped_is_tried_on_a_new_shape(bench):
    uneven, _ = candidate(bench, 0), candidate(bench, 1)
    client = bench.start(ab=1, report="events", TEST_DRIVER_LOG=None, TEST_DRIVER_SCALED_CODE=code_id(uneven))
    function = client.function(cubin(module()))
    client.do("launch", function=function, count=4000, us="20,40")
    client.wait_for("is no longer run")
    client.do("launch", function=function, count=4000, us="200,100", grid=2)
    client.finish()
    best, _ = results(bench)
    assert (best["file"], best["verdict"], best["stopped"]) == ("00.cubin", "faster", False)
    assert best["ratio"] == pytest.approx(140 / 220, rel=0.05)


@pytest.mark.threaded
def test_they_come_and_go(bench):
    client = bench.start(ab=1, report="events")
    function, original = client.function(cubin(module())), code_id(cubin(module()))

    def running():
        client.launch(function, count=200)
        return {call.launch for call in bench.calls("launch")[-200:]} - {original}

    first = code_id(candidate(bench, 0))
    client.wait_for("00.cubin: work replaced")
    assert running() == {first}
    second = code_id(candidate(bench, 1))
    client.wait_for("01.cubin: work replaced")
    assert running() == {first, second}
    (bench.patches / "00.cubin").unlink()
    client.wait_for("A/B: 00.cubin")
    assert running() == {second}
    assert client.finish().count("01.cubin: work replaced") == 1
    assert sum(each["launches"] for each in results(bench)) == 600

"""Live swap and A/B."""

import json

import pytest

from support.kernels import kernel, module, stateful
from support.programs import cubinshim
from support.toolkit import cubin


def test_a_swap_and_a_revert_see_the_programs_state(gpu):
    original, edited = (cubin(stateful(f"out[i] = counter {sign} bias;"), gpu.arch) for sign in "+-")
    results = gpu.scenario("with_state", original, edited, "", live=1, report="events")
    assert "work replaced" in gpu.log and "reverted" in gpu.log
    assert [values[0] for values in results] == [100 + 10, 200 - 20, 300 + 30]


def test_a_graph_keeps_the_original(gpu):
    original = cubin(module(), gpu.arch)
    swapped, replayed = gpu.scenario("captured", original, cubin(kernel("shorter"), gpu.arch), live=1, report="events")
    assert "inside a CUDA graph" in gpu.log
    assert set(swapped) == {1} and replayed == gpu.scenario("once", original, shim=False)


@pytest.mark.parametrize("factor, verdicts", [(2, ["slower"]), (1, ["same", "inconclusive"])], ids=["slow", "A/A"])
def test_verdicts(gpu, factor, verdicts):
    """The simulated GPU's time follows the instructions that it executes, so less work will do there."""
    rounds, launches = (100, 400) if gpu.simulated else (4000, 2000)
    original, edited = (
        cubin(kernel(f"float v = in[i]; for (int j = 0; j < {count} * n; j++) v = v * v + 0.1f; out[i] = v;"), gpu.arch)
        for count in (rounds, rounds * factor)
    )
    gpu.patch(edited)
    gpu.scenario("loop", original, launches, ab=1, report="events")
    (result,) = json.loads(cubinshim("report", "--json", gpu.directory / "events").stdout)["ab"]
    print(result)
    assert result["verdict"] in verdicts and result["launches"] == launches
    assert result["interval"][0] <= result["ratio"] <= result["interval"][1]
    assert result["ratio"] == pytest.approx(factor, rel=0.25)

"""Live swap and A/B."""

import json

import pytest

from support.kernels import kernel, module, stateful
from support.programs import cubinshim
from support.toolkit import cubin


def test_a_swap_and_a_revert_see_the_programs_state(gpu):
    original, edited = (cubin(stateful(f"out[i] = counter {sign} bias;"), gpu.arch) for sign in "+-")
    results = gpu.scenario("with_state", original, edited, "", live=1)
    assert "work replaced" in gpu.log and "reverted" in gpu.log
    gpu.needs_real_results()
    assert [values[0] for values in results] == [100 + 10, 200 - 20, 300 + 30]


def test_a_graph_keeps_the_original(gpu):
    original = cubin(module(), gpu.arch)
    swapped, replayed = gpu.scenario("captured", original, cubin(kernel("shorter"), gpu.arch), live=1)
    assert "inside a CUDA graph" in gpu.log
    gpu.needs_real_results()
    assert set(swapped) == {1} and replayed == gpu.scenario("once", original, shim=False)


@pytest.mark.parametrize(
    "rounds, verdicts", [(8000, ["slower"]), (4000, ["same", "inconclusive"])], ids=["slow", "A/A"]
)
def test_verdicts(gpu, rounds, verdicts):
    original, edited = (
        cubin(kernel(f"float v = in[i]; for (int j = 0; j < {count} * n; j++) v = v * v + 0.1f; out[i] = v;"), gpu.arch)
        for count in (4000, rounds)
    )
    gpu.patch(edited)
    gpu.scenario("loop", original, 2000, ab=1, report="events")
    (result,) = json.loads(cubinshim("report", "--json", gpu.directory / "events").stdout)["ab"]
    gpu.needs_real_results()
    print(result["ratio"], result["interval"])
    assert result["verdict"] in verdicts

"""A replacement's own grid, block and shared size. New code must never meet the old shape, nor old code the new."""

import textwrap

import pytest
from snippets import snippet

from support.kernels import kernel
from support.toolkit import cubin

pytestmark = pytest.mark.chips(121)

START = """
from graphs import *
from scenarios import deliver
p = Program(sys.argv[1], library=True)
def seen(launch):
    p.reset()
    launch()
    return p.read()[:4]
direct = lambda **options: seen(lambda: p.launch("work", grid=4, block=64, **options))
"""
OLD, NEW = [1, 4, 64, 0], [2, 2, 128, 60000]
TEMPLATE = "grid: x1/2, block: 128, shared: 60000"


def telling(version, attributes=""):
    """It writes which code runs in which shape."""
    body = f"""
        unsigned shared;
        asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
        out[0] = {version}, out[1] = gridDim.x, out[2] = blockDim.x, out[3] = shared;"""
    return kernel(body, attributes=attributes)


def run(gpu, script, template=TEMPLATE, bounds="", present=True, **settings):
    (gpu.patches / "cubinshim.yaml").write_text(f"templates: [{{replacement: edit.cubin, {template}}}]")
    edit = cubin(telling(2, bounds), gpu.arch)
    if present:
        gpu.patch(edit)
    command = snippet(START + textwrap.dedent(script), cubin(telling(1), gpu.arch), edit)
    return gpu.run(*command, report="events", **settings)


BOTH_WAYS = """
executable = instantiate(p.capture(("work", 3, 4, 64)))
both = lambda: [direct(), seen(lambda: p.repeat(executable, 1))]
"""


@pytest.mark.chips(90, 121)
def test_in_a_plain_run(gpu):
    assert run(gpu, BOTH_WAYS + "answer = both()", strict=1, bounds="__launch_bounds__(128)") == [NEW, NEW]


def test_a_launch_that_we_do_not_see_runs_the_original_whole(gpu):
    script = """
    graph = p.capture(("work", 3, 4, 64, (DEVICE_UPDATABLE, 1)))
    answer = [seen(lambda: p.repeat(instantiate(graph), 1)), direct()]
    """
    assert run(gpu, script) == [OLD, NEW] and "the program's own code runs in a CUDA graph" in gpu.log


def test_live_and_when_only_the_shape_changes(gpu):
    script = """
answer = both()
deliver(sys.argv[2])
answer += both()
open("reshaping", "w").write("templates: [{replacement: edit.cubin, block: 32}]")
deliver("reshaping", "cubinshim.yaml")
answer += both()
deliver("")
answer += both()
"""
    results = run(gpu, BOTH_WAYS + script, present=False, live=1)
    assert results == [OLD] * 2 + [NEW] * 2 + [[2, 4, 32, 0]] * 2 + [OLD] * 2


def test_under_ab(gpu):
    results = run(gpu, BOTH_WAYS + "answer = [both() for _ in range(6)]", ab=1, profile=1)
    assert [sorted(way) for way in zip(*results, strict=True)] == [[OLD] * 3 + [NEW] * 3] * 2


@pytest.mark.parametrize(
    "template, attribute, bounds, result",
    [
        ("block: x4", None, "__launch_bounds__(128)", "its block would be 256x1x1"),
        ("shared: 227000", None, "", "its shared size"),
        ("grid: x2", "COOPERATIVE, 1", "", [2, 8, 64, 0]),
        ("grid: 60000", "COOPERATIVE, 1", "", "blocks fit on the GPU at once"),
        ("grid: x2", "CLUSTER, 2, 1, 1", "", [2, 8, 64, 0]),
        ("grid: 3", "CLUSTER, 2, 1, 1", "", "no multiple of the cluster's 2x1x1"),
    ],
)
def test_the_new_shape_must_fit(gpu, template, attribute, bounds, result):
    script = f"""
    attribute = ({attribute})
    executable = instantiate(p.capture(("work", 3, 4, 64, attribute)))
    answer = [seen(lambda: p.repeat(executable, 1)), direct(attribute=attribute)]
    """
    refused = isinstance(result, str)
    if "227000" in template and gpu.sm < 120:
        pytest.skip("this GPU has that much")
    assert run(gpu, script, template, bounds) == [OLD if refused else result] * 2
    assert not refused or gpu.log.count(result) == 1

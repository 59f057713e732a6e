"""A replacement's own grid, block and shared size. New code must never meet the old shape, nor old code the new."""

import textwrap

import pytest
from snippets import snippet

from support.errors import INVALID_VALUE
from support.kernels import kernel
from support.toolkit import cubin, nvcc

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


def prepare(gpu, template=TEMPLATE, edit=None, present=True):
    (gpu.patches / "cubinshim.yaml").write_text(f"templates: [{{replacement: edit.cubin, {template}}}]")
    path = cubin(edit or telling(2), gpu.arch)
    if present:
        gpu.patch(path)
    return path


def run(gpu, script, template=TEMPLATE, bounds="", present=True, **settings):
    edit = prepare(gpu, template, telling(2, bounds), present)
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


def test_a_launch_that_the_driver_would_refuse_still_fails(gpu):
    script = """
    shapes = (0, 64), (4, 2048), (4, 64)
    answer = [launch(p.function("work"), grid, block) for grid, block in shapes]
    """
    assert run(gpu, script, "grid: 1, block: 128") == [INVALID_VALUE, INVALID_VALUE, 0]


def test_a_graph_from_before_the_module_is_updated_to_it(gpu):
    script = """
    from graphs import *
    early = Program(sys.argv[1])
    executable = instantiate(early.capture("other"))
    p = Program(sys.argv[2])
    update(executable, p.capture(("work", 3, 4, 64)))
    p.repeat(executable, 1)
    answer = p.read()[:4]
    """
    prepare(gpu)
    assert gpu.run(*snippet(script, cubin(kernel("", "other"), gpu.arch), cubin(telling(1), gpu.arch))) == NEW


GATED = r"""
#include <atomic>
#include <cstdio>
#include <cstdlib>
std::atomic<bool> is_open;
int main(int, char **argv) {
    float *out, result;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaFuncAttributes unused;
    cudaMalloc(&out, 512), cudaStreamCreate(&stream);
    if (*argv[1] == 'L') cudaFuncGetAttributes(&unused, work);
    if (*argv[2] == 'g') {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        work<<<4, 64, 0, stream>>>(out, out, 3);
        cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph);
    }
    cudaLaunchHostFunc(stream, [](void *) { while (!is_open) {} }, nullptr);
    if (*argv[2] == 'g') cudaGraphLaunch(executable, stream);
    else work<<<4, 64, 0, stream>>>(out, out, 3);
    is_open = true;
    cudaMemcpy(&result, out, 4, cudaMemcpyDeviceToHost);
    printf("%g\n", result);
}
"""


@pytest.mark.parametrize("loading", ["EAGER", "LAZY"])
@pytest.mark.parametrize("way", ["graph", "direct"])
def test_a_first_launch_behind_a_function_that_waits_for_it(gpu, loading, way):
    """A load in that launch would wait for the stream."""
    source = "__constant__ int unit = 10;\n" + kernel("out[0] = VERSION * unit * gridDim.x;")
    prepare(gpu, edit=source.replace("VERSION", "2"))
    program = nvcc(source.replace("VERSION", "1") + GATED, f"-arch={gpu.arch}", output="app")
    assert (
        gpu.run(program, loading, way, profile=1 if way == "graph" else None, CUDA_MODULE_LOADING=loading) == 2 * 10 * 2
    )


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

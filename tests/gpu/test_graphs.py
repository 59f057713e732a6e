"""Swaps, profile and A/B inside CUDA graphs, by what the kernels compute."""

import textwrap
from collections import Counter

import pytest
from snippets import snippet

from support.kernels import kernel, module
from support.toolkit import cubin

pytestmark = pytest.mark.chips(121)

START = """
from graphs import *
from scenarios import deliver
p = Program(sys.argv[1], library="LIBRARY" in os.environ)
CHAIN = "before", "work", "after"
answer = []
"""
ORIGINAL, EDITED = (1 + 1) * 2 + 3 + 100, (1 + 1) * 5 + 3 + 100


def chain(work="out[i] = out[i] * 2 + n;", declarations=""):
    return module(work, declarations, before="out[i] += 1;", after="out[i] += 100;")


def run(gpu, script, sources=None, **settings):
    """The program's image and then the replacements are its arguments."""
    images = (cubin(source, gpu.arch) for source in sources or (chain(), kernel("out[i] = out[i] * 5 + n;")))
    command = snippet(START + textwrap.dedent(script), *images)
    answer = gpu.run(*command, report="events", CUDA_LOG_FILE="stderr", **settings)
    gpu.driver_errors = [line for line in gpu.log.splitlines() if "[E]" in line]
    return answer


def counts(gpu):
    return {row["function"]: row["launches"] for row in gpu.report()["profile"]}


GRAPHS = {
    "kept": "executable = instantiate(graph := p.capture(*CHAIN))",
    "destroyed": """
        executable = instantiate(graph := p.capture(*CHAIN), flags=1)
        call("cuGraphDestroy", graph)
        graph = p.capture()""",
    "built by hand": """
        graph, last = get("cuGraphCreate", 0), None
        for name in CHAIN:
            last = get("cuGraphAddKernelNode_v2", graph, last and byref(last), c_size_t(bool(last)), p.node(name))
        executable = get("cuGraphInstantiate_v2", graph, None, None, c_size_t(0))""",
    "children": """
        graph = get("cuGraphCreate", 0)
        get("cuGraphAddChildGraphNode", inner := p.capture("before"), None, c_size_t(0), p.capture())
        first = get("cuGraphAddChildGraphNode", graph, None, c_size_t(0), inner)
        get("cuGraphAddChildGraphNode", outer := get("cuGraphCreate", 0), None, c_size_t(0), p.capture("work", "after"))
        get("cuGraphAddChildGraphNode", graph, byref(first), c_size_t(1), outer)
        executable = instantiate(graph)""",
    "programmatic edges": """
        executable = instantiate(graph := p.capture(*((name, 3, 1, 32, (PROGRAMMATIC, 1)) for name in CHAIN)))""",
}
SWAP_AND_REVERT = """
seen = readable(graph)
for path in None, sys.argv[2], "":
    if path is not None:
        deliver(path)
    answer += [p.result(executable), p.result(executable)]
    assert readable(graph) == seen
"""


@pytest.mark.chips(90, 121)
@pytest.mark.parametrize("library", [None, 1], ids=["module", "library"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_swap_and_a_revert_under_profile(gpu, graph, library):
    script = textwrap.dedent(GRAPHS[graph]) + SWAP_AND_REVERT
    assert run(gpu, script, live=1, profile=1, LIBRARY=library) == [ORIGINAL] * 2 + [EDITED] * 2 + [ORIGINAL] * 2
    assert counts(gpu) == {"before": 6, "work": 6, "after": 6}
    assert all(row["timed"] and row["total_us"] > 0 for row in gpu.report()["profile"])
    assert "CUDA graph" not in gpu.log and not gpu.driver_errors


@pytest.mark.parametrize("mode", ["live", "ab"])
def test_an_update_at_every_step(gpu, mode):
    script = """
    executable = instantiate(p.capture(*CHAIN))
    deliver(sys.argv[2])
    for n in range(40):
        update(executable, graph := p.capture("before", ("work", n, 1, 32 + n % 2), "after" if n % 4 else "work"))
        call("cuGraphDestroy", graph)
        answer.append(p.result(executable))
    """
    results = run(gpu, script, profile=1, **{mode: 1})
    factors = Counter(
        factor
        for n, result in enumerate(results)
        for factor in (2, 5)
        if result == (2 * factor + n + 100 if n % 4 else (2 * factor + n) * factor + 3)
    )
    assert factors == ({5: 40} if mode == "live" else {2: 20, 5: 20})
    assert counts(gpu) == {"before": 40, "work": 50, "after": 30} and not gpu.driver_errors


def test_single_nodes_are_set_and_disabled(gpu):
    script = """
    def fill(value):
        call("cuMemsetD32Async", p.buffer, c_int.from_buffer(c_float(value)), c_size_t(1), p.stream)
    executable = instantiate(graph := p.capture(lambda: fill(1), *CHAIN))
    filling, before, work, after = nodes(graph)
    deliver(sys.argv[2])
    answer.append(p.result(executable))
    for name, *arguments in [
        ("cuGraphExecKernelNodeSetParams_v2", work, p.node("work", 7)),
        ("cuGraphExecKernelNodeSetParams", after, p.node("work", 1)),
        ("cuGraphNodeSetEnabled", before, 0),
        ("cuGraphExecMemsetNodeSetParams", filling, struct.pack("<QQfIQQ", p.buffer.value, 0, 3, 4, 1, 1), context),
        ("cuGraphNodeSetEnabled", before, 1),
        ("cuGraphExecKernelNodeSetParams_v2", work, p.node("after")),
    ]:
        call(name, executable, *arguments)
        answer.append(p.result(executable))
    call("cuGraphKernelNodeSetParams_v2", before, p.node("after"))  # which the executable does not follow
    deliver("")
    answer.append(p.result(executable))
    """
    assert run(gpu, script, live=1, profile=1) == [113, 117, 86, 61, 111, 136, 521, 209]
    assert counts(gpu) == {"before": 6, "work": 12, "after": 4} and not gpu.driver_errors


@pytest.mark.parametrize("shape", ["join", "two ends"])
def test_an_update_that_pairs_nodes_crosswise(gpu, shape):
    """Only `work` is left enabled or only `after`, whichever the driver paired with the first node."""
    script = f"""
    def make(crosswise):
        graph = get("cuGraphCreate", 0)
        pair = [get("cuGraphAddKernelNode_v2", graph, None, c_size_t(0), p.node(name)) for name in ("work", "after")]
        if {shape == "join"}:
            # With only kernels in the branches, the driver would launch them from the device.
            event = get("cuEventCreate", 0)
            ends = [get("cuGraphAddEventRecordNode", graph, byref(node), c_size_t(1), event) for node in pair]
            before = (c_void_p * 2)(*ends[:: -1 if crosswise else 1])
            get("cuGraphAddKernelNode_v2", graph, before, c_size_t(2), p.node("before"))
        for verb in ("Add", "Remove") * (crosswise and {shape != "join"}):
            call(f"cuGraph{{verb}}Dependencies_v2", graph, *map(byref, pair), None, c_size_t(1))
        return graph
    executable = instantiate(graph := make(False))
    update(executable, make(True))
    call("cuGraphNodeSetEnabled", executable, nodes(graph)[0], 0)
    answer = [p.result(executable) for _ in range(3)]
    """
    assert run(gpu, script, shim=False) == run(gpu, script, profile=1) and "in another order" in gpu.log


def test_a_disabled_nodes_module_is_unloaded(gpu):
    script = """
    other = Program(sys.argv[1])
    executable = instantiate(graph := p.capture(lambda: other.launch("before", stream=p.stream), "work"))
    call("cuGraphNodeSetEnabled", executable, nodes(graph)[0], 0)
    call("cuModuleUnload", other.module)
    answer = p.result(executable)
    """
    assert run(gpu, script, profile=1) == 5 and "the module of one of its kernels was unloaded" in gpu.log


def test_the_shared_limit_is_lowered_after_instantiation(gpu):
    script = """
    call("cuFuncSetAttribute", p.function("work"), 8, 70000)
    node = p.node("work")
    node._obj.shape[6] = 70000
    get("cuGraphAddKernelNode_v2", graph := get("cuGraphCreate", 0), None, c_size_t(0), node)
    executable = instantiate(graph)
    call("cuFuncSetAttribute", p.function("work"), 8, 50000)
    deliver(sys.argv[2])
    answer = p.result(executable)
    """
    assert run(gpu, script, live=1) == 8


def test_a_child_is_set(gpu):
    script = """
    graph = get("cuGraphCreate", 0)
    child = get("cuGraphAddChildGraphNode", graph, None, c_size_t(0), p.capture("before", "after"))
    executable = instantiate(graph)
    deliver(sys.argv[2])
    answer.append(p.result(executable))
    call("cuGraphExecChildGraphNodeSetParams", executable, child, p.capture("before", ("work", 4)))
    answer.append(p.result(executable))
    """
    assert run(gpu, script, live=1) == [102, 14]


def test_launches_on_changing_streams_stay_in_order(gpu):
    """Each first launch waits for a word that is written only after the second has been submitted."""
    script = """
    executable, other = instantiate(p.capture("work")), get("cuStreamCreate", 1)
    gate = get("cuMemHostAlloc", c_size_t(4), 2)
    word = c_int.from_address(gate.value)
    word.value = 0
    for _ in range(12):
        p.reset()
        call("cuStreamWaitValue32_v2", p.stream, gate, word.value + 1, 0)
        call("cuGraphLaunch", executable, p.stream)
        call("cuGraphLaunch", executable, other)
        time.sleep(0.02)
        waited = cuda.cuStreamQuery(other) != 0
        word.value += 1
        answer.append([waited, p.read()[0]])
    """
    gpu.patch(cubin(kernel("out[i] = out[i] * 5 + n;"), gpu.arch))
    assert {tuple(result) for result in run(gpu, script, ab=1)} == {(True, 5 * 5 + 3), (True, 8 * 2 + 3)}


def test_constants_that_the_graph_itself_sets(gpu):
    script = """
    def set_bias(value):
        return lambda: call("cuMemsetD32Async", p.variable("bias"), value, c_size_t(1), p.stream)
    executable = instantiate(p.capture(set_bias(3), "work", set_bias(7), "work"))
    """
    sources = [chain(f"out[i] = out[i] * {factor} + bias;", "__constant__ int bias = 1000;") for factor in (2, 5)]
    script = textwrap.dedent(script) + "graph = p.capture()" + SWAP_AND_REVERT
    assert run(gpu, script, sources, live=1) == [17, 17, 47, 47, 17, 17]


WITH_MEMORY = """
def borrow():
    call("cuMemFreeAsync", get("cuMemAllocAsync", c_size_t(64), p.stream), p.stream)
executable = instantiate(graph := p.capture(borrow, *CHAIN))
"""


def test_a_graph_with_memory_nodes_is_set_in_place(gpu):
    results = run(gpu, WITH_MEMORY + SWAP_AND_REVERT, live=1, profile=1)
    assert results == [ORIGINAL] * 2 + [EDITED] * 2 + [ORIGINAL] * 2 and not gpu.driver_errors
    assert counts(gpu) == {"before": 6, "work": 6, "after": 6}
    assert gpu.log.count("counted but not timed, because it has memory nodes") == 1


def test_the_body_of_a_conditional_is_set_in_place(gpu):
    script = """
    graph = get("cuGraphCreate", 0)
    taken = get("cuGraphConditionalHandleCreate", graph, context, 1, 1)
    node = (c_void_p * 32)(13, 0, taken, 1 << 32, None, context)  # an `if` with one body
    get("cuGraphAddNode_v2", graph, None, None, c_size_t(0), node)
    get("cuGraphAddKernelNode_v2", c_void_p.from_address(node[4]), None, c_size_t(0), p.node("work"))
    deliver(sys.argv[2])
    executable = instantiate(graph)
    if "LAUNCHES" in os.environ:
        answer = p.result(executable)
    """
    result = run(gpu, script, live=1, LAUNCHES=None if gpu.simulated else 1)
    assert "CUDA graph" not in gpu.log and not gpu.driver_errors
    gpu.needs_hardware("what a graph with conditional nodes computes")
    assert result == 8


UNSERVED = {
    "it has memory nodes, and the program has destroyed": ("live", WITH_MEMORY + 'call("cuGraphDestroy", graph)'),
    "it has memory nodes;": ("ab", WITH_MEMORY),
    "it can be launched from the device": (
        "live",
        'call("cuGraphUpload", executable := instantiate(p.capture(*CHAIN), flags=4), p.stream)',
    ),
    "it has device-updatable nodes": (
        "live",
        'executable = instantiate(p.capture("before", "work", ("after", 3, 1, 32, (DEVICE_UPDATABLE, 1))))',
    ),
}


@pytest.mark.parametrize("reason", UNSERVED)
def test_a_graph_that_cannot_be_served_runs_as_it_is(gpu, reason):
    mode, script = UNSERVED[reason]
    script += "\ndeliver(sys.argv[2])\nanswer = [p.result(executable) for _ in range(6)]"
    assert run(gpu, script, **{mode: 1}) == [ORIGINAL] * 6
    (line,) = (line for line in gpu.log.splitlines() if "in a CUDA graph, because" in line)
    assert reason in line and line.endswith("a run without `ab` applies the file at load")


def test_no_clone_outlives_the_executable(gpu):
    """NCCL waits for its user object like this."""
    script = """
    freed = threading.Event()
    destructor = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: freed.set())
    graph = p.capture(*CHAIN)
    call("cuGraphRetainUserObject", graph, get("cuUserObjectCreate", None, destructor, 1, 1), 1, 1)
    executable = instantiate(graph)
    call("cuGraphDestroy", graph)
    deliver(sys.argv[2])
    answer = sorted({p.result(executable) for _ in range(8)})
    assert not freed.is_set()
    call("cuGraphExecDestroy", executable)
    assert freed.wait(60)
    """
    assert run(gpu, script, ab=1, profile=1) == [ORIGINAL, EDITED]


@pytest.mark.parametrize("ending", ['"cuModuleUnload", p.module', '"cuDevicePrimaryCtxReset_v2", 0'])
def test_what_a_graph_names_goes_first(gpu, ending):
    script = f"""
    deliver_once = lambda: answer or deliver(sys.argv[2])
    for _ in range(3):
        executable = instantiate(p.capture(*CHAIN))
        deliver_once()
        answer.append(sorted({{p.result(executable) for _ in range(4)}}))
        call({ending})
        call("cuCtxSetCurrent", context := get("cuDevicePrimaryCtxRetain", 0))
        p = Program(sys.argv[1])
    """
    assert run(gpu, script, ab=1, profile=1) == [[ORIGINAL, EDITED]] * 3
    assert counts(gpu)["work"] == 12 and not gpu.driver_errors


def test_500_executables_pass_the_budget_and_are_still_swapped(gpu):
    script = """
    graph = p.capture(*["before"] * 60, "work")
    executables = [instantiate(graph) for _ in range(500)]
    deliver(sys.argv[2])
    for executable in executables + executables[:20]:
        p.repeat(executable, 1)
    """
    gpu.needs_simulator()
    run(gpu, script, live=1, execute=False)
    assert sorted(Counter(launch.code for launch in gpu.launches).values()) == [520, 520 * 60]
    assert gpu.launches[-1].code != gpu.launches[0].code and not gpu.driver_errors


def spinning(rounds, name="work"):
    return kernel(f"float v = in[i]; for (int j = 0; j < {rounds} * n; j++) v = v * 0.5f + 0.1f; out[i] = v;", name)


@pytest.mark.parametrize("factor", [0.5, 1], ids=["faster", "A/A"])
def test_a_verdict_on_a_kernel_with_a_fiftieth_of_its_graphs_time(gpu, factor):
    rounds = 200 if gpu.simulated else 4000
    gpu.patch(cubin(spinning(int(rounds * factor)), gpu.arch))
    script = 'p.repeat(instantiate(p.capture(*["before"] * 3, "work", *["before"] * 4)), 300)'
    run(gpu, script, [spinning(rounds) + spinning(7 * rounds, "before")], ab=1, profile=1)
    (result,), profile = gpu.report()["ab"], {row["function"]: row for row in gpu.report()["profile"]}
    print(result, profile, gpu.log)
    assert result["verdict"] in (["faster"] if factor < 1 else ["same", "inconclusive"])
    assert result["launches"] == 300 and result["ratio"] == pytest.approx(factor, rel=0.2)
    gain, (low, high) = result["original_median_us"] * (1 - result["ratio"]), result["graph"]["interval_us"]
    assert low - (high - low) / 2 < gain < high + (high - low) / 2 and high - low < result["original_median_us"]
    assert result["graph"]["original_us"] == pytest.approx(profile["before"]["total_us"] / 300, rel=0.1)


def test_ranks_run_the_same_arm_and_are_merged(gpu):
    """The file reaches the second later, and it has launched other things."""
    script = """
    executable, rank = instantiate(p.capture(*CHAIN)), int(os.environ["RANK"])
    for _ in range(rank * 3):
        p.launch("before")
    for step in range(60):
        if step == rank * 10:
            deliver(sys.argv[2])
        p.reset()
        p.launch("work")
        answer.append([p.read()[0], p.result(executable)])
    deliver("")
    """
    first, second = (run(gpu, script, ab=1, RANK=rank) for rank in range(2))
    assert first[10:] == second[10:] and len(set(map(tuple, first))) == 4
    assert [result["launches"] for result in gpu.report()["ab"]] == [2 * (60 + 50)]

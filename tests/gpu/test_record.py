"""What `record` saves, and that the program does not suffer."""

import shutil
import stat

import pytest
from replays import candidates, command, manifests, pin_candidates, program, record, replay, verdicts

from support.kernels import kernel
from support.toolkit import cubin

pytestmark = pytest.mark.chips(121)

ADDS = kernel("out[i] += in[i] * n;")
LOOP = """
out, values = holding(bytes(512)), holding(RAMP)
for number in range({count}):
    run(module, "work", out, values, {n}, block={block})
answer = fetch(out, "f", 128)
"""


def loop(count, n="number + 1", block=128):
    return LOOP.format(count=count, n=n, block=block)


def test_launches_of_each_shape_are_sampled_over_the_whole_run(gpu):
    text = loop(200, block="64 if number % 5 else 128")
    records = record(gpu, ADDS, text)
    assert [each["launch"] for each in records if each["block"][0] == 128] == [1, 2, 4, 8, 16, 32]
    assert [each["launch"] for each in records if each["block"][0] == 64] == [1, 2, 4, 8, 16, 32, 64, 128]
    assert "recorded 14 launches" in gpu.log
    assert gpu.answer == gpu.run(*program(gpu, ADDS, text), shim=False)
    for path in [gpu.directory / "records", *(gpu.directory / "records").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert not path.name.startswith(".")


def test_launches_that_change_nothing_are_kept_only_for_want_of_others(gpu):
    assert [each["launch"] for each in record(gpu, ADDS, loop(20, n="int(number > 9)"))] == [16]
    shutil.rmtree(gpu.directory / "records")
    assert [each["launch"] for each in record(gpu, ADDS, loop(20, n=0))] == [1]
    candidates(gpu, idle=kernel(""), meddles=kernel("out[i] = 1;"))
    assert verdicts(replay(gpu)) == {"idle": "vacuous", "meddles": "differs"}


def test_kernels_are_chosen_by_globs_on_mangled_and_bare_names(gpu):
    source = "".join(f"__global__ void {name}(int *out) {{ ++*out; }}\n" for name in ("one", "two", "six"))
    text = '[run(module, f"_Z3{name}Pi", memory.value, block=1) for name in ("one", "two", "six")]'
    assert [each["function"] for each in record(gpu, source, text, record_kernels="one, _Z3s*")] == [
        "_Z3onePi",
        "_Z3sixPi",
    ]
    record(gpu, source, text, record_kernels="seven")
    assert "nothing was recorded: no launched kernel matches seven" in gpu.log


ROUTES = """
#include <cooperative_groups.h>
struct Arguments { int n; const float *in; float *out; };
struct Node { const Node *next; float value; };
struct alignas(64) TensorMap { const float *address; char rest[120]; };
__device__ float total[128], *hidden;
__constant__ float factors[2];
#define KERNEL extern "C" __global__ void
#define I threadIdx.x
KERNEL plain(float *out, const float *in) { out[I] = in[I] + STEP; }
KERNEL packed(Arguments a) { a.out[I] = a.in[I] * a.n + STEP; }
KERNEL backwards(float *end, const float *middle) { end[-1 - (int)I] = middle[(int)I - 64] + STEP; }
KERNEL tables(float **outs, const float *const *const *ins) { *outs[I] = *ins[I % 2][I] + STEP; }
KERNEL chain(float *out, const Node *node) { for (; node; node = node->next) out[I] += node->value + STEP; }
KERNEL described(const __grid_constant__ TensorMap map, float *out) { out[I] = map.address[I] + STEP; }
KERNEL variables(float *alias) { total[I] += hidden[I] * factors[1] + STEP; alias[I] += I; }
KERNEL large_shared(float *out) { extern __shared__ float tile[]; tile[20000 + I] = I; __syncthreads(); out[I] = tile[20127 - I] + STEP; }
KERNEL together(float *out) { out[blockIdx.x] = 1; cooperative_groups::this_grid().sync(); out[2 + blockIdx.x] = out[1 - blockIdx.x] + STEP; }
__device__ float other[128];
"""
ALL_ROUTES = """
def fresh():
    return holding(bytes(512))
arena = virtual(3)
kinds = [
    allocate(20 << 20) + (7 << 20),
    arena + 2 * GRANULE - 256,
    get("cuMemAllocAsync", c_size_t(512), None).value,
    get("cuMemAllocManaged", c_size_t(512), 1).value,
    get("cuMemHostAlloc", c_size_t(512), 2).value,
]
for number, place in enumerate(kinds):
    run(module, "plain", write(place, RAMP), place, block=128 - number)
run(module, "packed", pack("Q", [3, holding(RAMP), fresh()]))
run(module, "backwards", write(allocate(2 << 20) + (2 << 20) - 512, bytes(512)) + 512, holding(RAMP) + 256)
rows = [holding(pack("Q", (holding(pack("f", [i + k])) for i in range(128)))) for k in range(2)]
run(module, "tables", holding(pack("Q", (allocate(4) for _ in range(128)))), holding(pack("Q", rows)))
node = 0
for number in range(10):
    node = holding(pack("Q", [node]) + pack("f", [number, 0]))
run(module, "chain", fresh(), node)
room = ctypes.create_string_buffer(192)
tensor_map = (ctypes.addressof(room) + 63) // 64 * 64
call("cuTensorMapEncodeTiled", c_uint64(tensor_map), 7, 1, c_uint64(holding(RAMP)), pack("Q", [128]), pack("Q", [0]),
     pack("I", [32]), pack("I", [1]), 0, 0, 0, 0)
run(module, "described", ctypes.string_at(tensor_map, 128), fresh())
write(variable(module, "hidden"), pack("Q", [holding(RAMP)]))
write(variable(module, "factors"), pack("f", [5, 7]))
write(variable(module, "total"), RAMP)
run(module, "variables", variable(module, "other"))
run(module, "large_shared", fresh(), shared=90000)
run(module, "together", fresh(), grid=2, block=1, cooperative=True)
"""


@pytest.mark.chips(90, 121)
def test_memory_is_found_by_every_route_and_replays_elsewhere(gpu):
    records = record(
        gpu, ROUTES.replace("STEP", "2"), ALL_ROUTES, CUDA_LOG_FILE="driver.log", CUDA_MODULE_LOADING="EAGER"
    )
    assert len(records) == 13
    assert not (gpu.directory / "driver.log").exists() or not (gpu.directory / "driver.log").read_text()
    shutil.copytree(gpu.directory / "records", gpu.directory / "at home")
    shutil.rmtree(gpu.directory / "records")
    (gpu.directory / "records").symlink_to("at home")
    candidates(gpu, right=ROUTES.replace("STEP", "(gridDim.y + 1)"), wrong=ROUTES.replace("STEP", "3"))
    pin_candidates(gpu, "right", "wrong")
    results = replay(gpu, "--untimed", CUDA_MODULE_LOADING="EAGER")
    assert [len(found) for found in results.values()] == [13, 13]
    assert verdicts(results) == {"right": "identical", "wrong": "differs"}, [
        each["reason"] for each in results["right"]
    ]
    reasons = {each["function"]: each["reason"] for each in results["wrong"]}
    assert "parameter 0.16;" in reasons["packed"] and "the variable total;" in reasons["variables"]
    assert "the memory behind parameter 0;" in reasons["tables"]


POINTERS = """
__device__ float twice(float x) { return 2 * x; }
__device__ float thrice(float x) { return 3 * x; }
__device__ float (*choices[2])(float) = {twice, thrice};
__managed__ int calls;
"""


def test_a_function_pointer_and_a_managed_variable(gpu):
    source = POINTERS + kernel("out[i] = choices[n](in[i]); if (!i) calls++;")
    record(gpu, source, loop(2, n="number"))
    candidates(gpu, same=source, miscounts=source.replace("calls++", "calls += 2"))
    assert verdicts(replay(gpu, "--untimed")) == {"same": "identical", "miscounts": "differs"}


def test_a_pointer_that_was_not_found_is_never_passed(gpu):
    source = kernel("out[i] = ((const float *)~(size_t)in)[i];")
    text = """
for size, block in (512, 128), (8 << 20, 64):
    run(module, "work", holding(bytes(512)), ~write(allocate(size), RAMP) % 2**64, 0, block=block)
"""
    record(gpu, source, text)
    candidates(gpu, same=source)
    near, far = replay(gpu)["same"]
    assert (near["verdict"], far["verdict"]) == ("unchecked", "unchecked")
    assert "does not reproduce the record in parameter 0" in near["reason"] and "faulted" in far["reason"]


def test_equal_blocks_are_stored_once(gpu):
    text = """
import random
weights = holding(random.Random(1).randbytes(16 << 20))
for block in range(1, 11):
    run(module, "work", holding(RAMP), weights, 1, block=block)
"""
    for _ in range(2):
        records = record(gpu, kernel("out[i] += 1 + (in[i] > 0);"), text)
    assert len(records) == 20
    assert 16 << 20 < sum(path.stat().st_size for path in (gpu.directory / "records").rglob("*")) < 1.05 * (16 << 20)


def test_a_launch_past_the_budget_is_skipped_and_one_in_a_huge_allocation_is_cut(gpu):
    text = """
huge = allocate(200 << 20)
for block, offset in (1, 0), (2, 100 << 20):
    run(module, "work", holding(bytes(512)), write(huge + offset, RAMP), 1, block=block)
"""
    (kept,) = record(gpu, ADDS, text, record_mib=32)
    assert "is not recorded: it reaches 200.0 MiB, and `record_mib` allows 32" in gpu.log and "1 skipped" in gpu.log
    assert kept["partial"] and kept["block"][0] == 2 and "hold only a part of the memory" in gpu.log
    candidates(gpu, same=ADDS, far=kernel("out[i] += in[i] * n + 0 * in[i + (8 << 20)];"))
    assert verdicts(replay(gpu)) == {"same": "identical", "far": "failed"}


def test_a_record_that_would_pass_the_budget_leaves_nothing(gpu):
    text = """
import random
values = allocate(3 << 20)
for number in range(2):
    run(module, "work", holding(RAMP), write(values, RAMP + random.Random(number).randbytes((3 << 20) - 512)), 1)
"""
    (kept,) = record(gpu, ADDS, text, record_mib=4)
    assert "the records would pass the 4 MiB" in gpu.log
    used = {block for region in kept["regions"] for block in region["blocks"] + [c["block"] for c in region["changed"]]}
    assert {path.name for path in (gpu.directory / "records/blocks").iterdir()} == used
    assert sorted(path.name for path in (gpu.directory / "records").iterdir()) == ["0001.json", "blocks", "code"]


def test_a_stream_that_waits_for_the_host_is_not_held_for_ever(gpu):
    text = """
out, values, stream = holding(bytes(512)), holding(RAMP), get("cuStreamCreate", 1)
get("cuModuleGetFunction", module, b"work")
released = threading.Event()
wait = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: released.wait() and None)
call("cuLaunchHostFunc", stream, wait, None)
for _ in range(8):
    run(module, "work", out, values, 1, stream=stream)
released.set()
answer = fetch(out, "f", 1)
"""
    assert record(gpu, ADDS, text, record_seconds=2) == []
    assert gpu.answer == [8] and "its stream did not finish in 0.3 s" in gpu.log and "1 skipped" in gpu.log


@pytest.mark.parametrize("hindrance", ["a file in its place", "a size limit"])
def test_a_directory_that_cannot_be_written_costs_only_the_records(gpu, hindrance):
    limit = "import resource, signal; signal.signal(25, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 17,) * 2)\n"
    if hindrance == "a file in its place":
        (gpu.directory / "records").touch()
    text = (
        limit * (hindrance == "a size limit")
        + 'run(module, "work", write(memory.value, RAMP), memory.value, 1); answer = fetch(memory.value, "f", 1)'
    )
    assert gpu.run(*program(gpu, ADDS, text), record="records") == [2]
    assert (
        "a launch of work is not recorded: " in gpu.log and "/records" in gpu.log and "recorded 0 launches" in gpu.log
    )


def test_a_replaced_kernel_is_recorded_only_under_ab(gpu):
    gpu.patch(cubin(kernel("out[i] += 100;"), gpu.arch))
    assert record(gpu, ADDS, loop(4)) == []
    assert gpu.answer[0] == 400 and "a replacement runs in its place" in gpu.log
    assert len(record(gpu, ADDS, loop(40), ab=1)) == 6
    candidates(gpu, same=ADDS)
    assert verdicts(replay(gpu, "--untimed", status=0)) == {"same": "identical"}


STEPS = kernel("out[i] = in[i] * 2 + n;", "doubles") + ADDS + kernel("out[i] -= in[i] / 4;", "lowers")
GRAPH = """
import graphs
p = graphs.Program(sys.argv[1], library=True)
side, fork, join = get("cuStreamCreate", 1), get("cuEventCreate", 2), get("cuEventCreate", 2)
def branch():
    call("cuEventRecord", fork, p.stream), call("cuStreamWaitEvent", side, fork, 0)
    call("cuMemcpyDtoDAsync_v2", c_uint64(p.buffer.value + 512), c_uint64(p.buffer.value + 1024), c_size_t(16), side)
    p.launch("work", 5)
    call("cuEventRecord", join, side), call("cuStreamWaitEvent", p.stream, join, 0)
inner = p.capture(("doubles", 1), ("work", 2, 1, 16), "lowers")
outer = p.capture("doubles", branch, ("work", 1000), "lowers")
*_, unwanted, last = graphs.nodes(outer)
child = get("cuGraphAddChildGraphNode", outer, byref(last), c_size_t(1), inner)
get("cuGraphAddKernelNode_v2", outer, byref(child), c_size_t(1), p.node("doubles", 7))
executable = graphs.instantiate(outer)
call("cuGraphNodeSetEnabled", executable, unwanted, 0)
{change}
p.reset()
for number in range(5):
    call("cuGraphLaunch", executable, side if number % 2 else p.stream)
answer = p.read()
"""


@pytest.mark.chips(90, 121)
@pytest.mark.parametrize("settings", [{}, {"profile": 1, "ab": 1}], ids=["alone", "under A/B and the profile"])
def test_launches_inside_graphs_are_recorded(gpu, settings):
    text = GRAPH.format(change="")
    records = record(gpu, STEPS, text, record_kernels="work,lowers", **settings)
    assert sorted((each["function"], each["block"][0]) for each in records) == [
        *[("lowers", 32)] * 3,
        *[("work", 16)] * 3,
        *[("work", 32)] * 3,
    ]
    assert all(each["in_graph"] for each in records)
    assert gpu.answer == gpu.run(*program(gpu, STEPS, text), shim=False)
    candidates(gpu, same=STEPS, wrong=STEPS.replace("/ 4", "/ 8").replace("* n;", "* n * n;"))
    pin_candidates(gpu, "wrong")
    assert verdicts(replay(gpu, "--untimed")) == {"same": "identical", "wrong": "differs"}


def test_a_live_replacement_goes_on_running_in_a_graph_that_is_recorded(gpu):
    edit = kernel("out[i] = in[i] * 3 + n;", "doubles")
    text = GRAPH.format(change=f"import scenarios; scenarios.deliver({str(cubin(edit, gpu.arch))!r})")
    assert len(record(gpu, STEPS, text, record_kernels="lowers", live=1, report="events")) == 3
    assert gpu.answer == gpu.run(*program(gpu, STEPS.replace("* 2", "* 3"), GRAPH.format(change="")), shim=False)


def test_a_graph_that_cannot_be_cut_says_so(gpu):
    text = """
import graphs
p = graphs.Program(sys.argv[1])
scratch = lambda: call("cuMemFreeAsync", get("cuMemAllocAsync", c_size_t(64), p.stream), p.stream)
answer = p.result(graphs.instantiate(p.capture(scratch, "work")))
"""
    assert record(gpu, ADDS, text) == [] and gpu.answer == 4
    assert "work is not recorded: its CUDA graph cannot be launched in parts: it has memory nodes" in gpu.log


@pytest.mark.parametrize("in_graphs", [False, True])
def test_under_passes_a_candidate_runs_only_the_shapes_that_it_passed(gpu, in_graphs):
    text = f"""
import graphs
p = graphs.Program(sys.argv[1])
answer = []
for block in map(int, sys.argv[2:]):
    executable, seen = graphs.instantiate(p.capture(("work", 1, 1, block))), set()
    for _ in range(12):
        p.reset()
        call("cuGraphLaunch", executable, p.stream) if {in_graphs} else p.launch("work", 1, 1, block)
        seen.add(p.read()[0])
    answer.append(sorted(seen))
"""
    gpu.run(*program(gpu, ADDS, text), 32, record="records")
    gpu.patch(cubin(kernel("out[i] += in[i] * n + (blockDim.x > 32 ? 5 : 0x1p-22f);"), gpu.arch))

    def run():
        return gpu.run(*program(gpu, ADDS, text), 32, 64, ab=1, passes="passes")

    command(gpu, "replay", "records", "--dir", "patches", "--passes", "passes", status=1)
    assert run() == [[2], [2]]
    command(gpu, "replay", "records", "--dir", "patches", "--passes", "passes", "--type", "f32", status=0)
    assert run() == [[2, 2 + 2**-22], [2]]


def test_threads_record_beside_memory_that_comes_and_goes(gpu):
    """The neighbouring chunk is part of each record, and may be unmapped in the middle of its copy."""
    text = """
arena, done = virtual(1), threading.Event()
def churn():
    call("cuCtxSetCurrent", context)
    while not done.is_set():
        map_chunk(arena + GRANULE)
        time.sleep(0.001)
        call("cuMemUnmap", c_uint64(arena + GRANULE), c_size_t(GRANULE))
def work(out):
    call("cuCtxSetCurrent", context)
    stream = get("cuStreamCreate", 1)
    for number in range(320):
        run(module, "work", out, arena, 1, block=1 + number % 32, stream=stream)
write(arena, RAMP), write(arena + 4096, bytes(4096))
threads = [threading.Thread(target=work, args=[arena + 4096 + 1024 * k]) for k in range(2)] + [threading.Thread(target=churn)]
[thread.start() for thread in threads]
[thread.join() for thread in threads[:2]]
done.set(), threads[2].join()
answer = [fetch(arena + 4096 + 1024 * k, "f", 1) for k in range(2)]
"""
    assert record(gpu, ADDS, text) and gpu.answer == [[320], [320]]
    for path in sorted((gpu.directory / "records").glob("*.json"))[8:]:
        path.unlink()
    candidates(gpu, same=ADDS, idle=kernel(""))
    assert len(manifests(gpu)) <= 8 and verdicts(replay(gpu, "--untimed")) == {"same": "identical", "idle": "differs"}


def test_each_threads_kernel_is_recorded(gpu):
    text = """
start = threading.Barrier(3)
def work(name):
    call("cuCtxSetCurrent", context)
    stream, out = get("cuStreamCreate", 1), holding(RAMP)
    start.wait()
    for _ in range(8):
        run(module, name, out, out, 1, stream=stream)
threads = [threading.Thread(target=work, args=[name]) for name in ("doubles", "work", "lowers")]
[thread.start() for thread in threads], [thread.join() for thread in threads]
"""
    assert (
        sorted(each["function"] for each in record(gpu, STEPS, text)) == ["doubles"] * 4 + ["lowers"] * 4 + ["work"] * 4
    )


def test_shapes_past_the_most_are_sampled_together(gpu):
    records = record(gpu, ADDS, loop(48, block="number + 1"))
    assert [each["block"][0] for each in records] == [*range(1, 33), 33, 34, 36, 40, 48]
    assert "work: it has more than 32 launch shapes" in gpu.log

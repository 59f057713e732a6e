"""The simulated GPU itself: its launcher, its log, and how it fails. tests/gpu/test_interpreter.py checks its results."""

import json
import os
import shutil
import subprocess

import pytest

from support.errors import ILLEGAL_ADDRESS, ILLEGAL_INSTRUCTION, LAUNCH_FAILED, MISALIGNED_ADDRESS
from support.programs import PATIENCE, clean_environment, json_lines
from support.simulator import CHIPS, LAUNCHER, needs_x86_64, read_launches, simulated
from support.toolkit import gencodes, nvcc

pytestmark = pytest.mark.plain
BOTH_LAYOUTS = pytest.mark.parametrize("sm", [90, 121])  # of launch descriptors
BARRIER_0, BARRIER_4 = ((0x7B1D | number << 54).to_bytes(8, "little") for number in (0, 4))  # BAR.SYNC
STOPPED = os.EX_SOFTWARE

# `app NAME [NUMBER]` launches the kernel of that name, and prints the error and the first four words of `out`.
PROGRAM = r"""
#include <cooperative_groups.h>
#include <csignal>
#include <cstdio>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#define KERNEL(name) extern "C" __global__ void name(volatile int *out, int n)
KERNEL(doubles) { out[threadIdx.x] = 2 * threadIdx.x; }
KERNEL(loops) { unsigned v = n; for (int j = 0; j < n; j++) v = v * v + 1; out[0] = v; }
KERNEL(appends) { int before = out[0]; for (int j = 0; j < 3000 / n; j++) out[1] = out[1] + 1; out[0] = 10 * before + n; }
KERNEL(unmapped) { *(volatile int *)(8ll * n) = 1; }
KERNEL(misaligned) { *(volatile int *)((char *)out + n) = 1; }
KERNEL(beyond_shared) { __shared__ volatile int tile[4]; tile[n] = 1; }
__device__ int descend(volatile int *out, int n) { int kept = out[0]; return n ? descend(out, n - 1) * kept + out[1] : 0; }
KERNEL(recurses) { out[0] = descend(out, n); }
KERNEL(traps) { __trap(); }
KERNEL(deadlocks) { if (threadIdx.x) asm volatile("bar.sync 1;"); else asm volatile("bar.sync 2;"); }
KERNEL(samples) { out[0] = tex1Dfetch<int>(n, 0); }
KERNEL(permutes) { int v; asm("prmt.b32.f4e %0, %1, %2, %2;" : "=r"(v) : "r"(out[threadIdx.x]), "r"(n)); out[0] = v; }
KERNEL(prints) { printf("%d\n", n); }
KERNEL(waits) { out[1] = 1; while (!out[0]) continue; out[2] = 7; }
KERNEL(__cluster_dims__(2, 3) clustered) { if (blockIdx.y == 5) out[blockIdx.x] = cooperative_groups::this_cluster().block_rank() + 10 * cooperative_groups::this_cluster().num_blocks() + 100 * cooperative_groups::this_grid().cluster_rank(); }
KERNEL(cooperates) { out[blockIdx.x] = n; cooperative_groups::this_grid().sync(); atomicAdd((int *)out + 3, out[2 - blockIdx.x]); }

int main(int, char **words) {
    std::string name = words[1];
    int n = words[2] ? atoi(words[2]) : 0, *out, *spare, host[4] = {};
    void *arguments[] = {&out, &n};
    static volatile int children;
    signal(SIGCHLD, [](int) { children = children + 1; });
    cudaMalloc(&spare, 64), cudaMalloc(&out, 64), cudaMemset(out, 0, 64);
#define RUN(kernel) if (name == #kernel) kernel<<<1, 4>>>(out, n);
    RUN(doubles) RUN(unmapped) RUN(misaligned) RUN(beyond_shared) RUN(recurses) RUN(traps) RUN(deadlocks) RUN(samples) RUN(permutes) RUN(prints)
    if (name == "clustered") clustered<<<dim3(4, 6), 1>>>(out, n);
    if (name == "freed") cudaMalloc(&spare, 64 << 20), cudaFree(spare), doubles<<<1, 4>>>(spare, n);
    if (name == "copies") cudaMemcpy(spare, "\1\0\0\0\2\0\0", 8, cudaMemcpyDefault), cudaMemcpy(out, spare, 8, cudaMemcpyDefault), doubles<<<1, 4>>>(spare, n);
    if (name == "children") doubles<<<1, 4>>>(out, n), cudaDeviceSynchronize(), exit(children || wait(NULL) != -1);
    if (name == "waits") {
        cudaMallocHost(&out, 64), memset(out, 0, 64), waits<<<1, 1>>>(out, n);
        while (!((volatile int *)out)[1]) usleep(100);
        cudaMalloc(&spare, 64 << 20), out[0] = 1;
    }
    if (name == "leaves") {
        waits<<<1, 1>>>(out, n);
        for (int j = 0; j < 50; j++) doubles<<<1, 4>>>(out, n);
        n ? _exit(0) : exit(0);
    }
    if (name == "cooperates" || name == "graph") {
        cudaStream_t stream; cudaGraph_t graph; cudaGraphExec_t ready;
        cudaStreamCreate(&stream);
        if (name == "graph") cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        cudaLaunchCooperativeKernel((void *)cooperates, 3, 1, arguments, 0, stream);
        if (name == "graph") cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph), cudaGraphLaunch(ready, stream);
    }
    if (name == "streams") {
        cudaStream_t streams[2]; cudaEvent_t done;
        cudaStreamCreate(streams), cudaStreamCreate(streams + 1), cudaEventCreate(&done);
        for (int j = 1; j <= 4; j++)
            appends<<<1, 1, 0, streams[j & 1]>>>(out, j), cudaEventRecord(done, streams[j & 1]), cudaStreamWaitEvent(streams[~j & 1], done);
    }
    if (name == "times") {
        cudaEvent_t start, end; float ms;
        cudaEventCreate(&start), cudaEventCreate(&end), loops<<<1, 1>>>(out, 0);
        cudaEventRecord(start), loops<<<1, 32>>>(out, n), cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&ms, start, end);
        return !printf("%g\n", ms);
    }
    int error = cudaDeviceSynchronize();
    cudaMemcpy(host, out, sizeof host, cudaMemcpyDefault);
    printf("[%d, %d, %d, %d, %d]\n", error, host[0], host[1], host[2], host[3]);
}
"""

# Runs `work` from a cubin, and prints the error.
LOADER = r"""
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
int main(int, char **words) {
    std::ifstream file(words[1]);
    std::string image(std::istreambuf_iterator<char>(file), {});
    cudaLibrary_t library; cudaKernel_t kernel; int *out; void *arguments[] = {&out};
    cudaMalloc(&out, 4096), cudaLibraryLoadData(&library, image.data(), 0, 0, 0, 0, 0, 0), cudaLibraryGetKernel(&kernel, library, "work");
    if (cudaLaunchKernel(kernel, 1, 32, arguments)) return 1;
    printf("%d\n", cudaDeviceSynchronize());
}
"""


def program():
    return nvcc(PROGRAM, "-w", *gencodes(["sm_90", "sm_100", "sm_120"]), output="app")


def start(*command, cwd=None, **variables):
    needs_x86_64()
    return subprocess.run(
        list(map(str, command)),
        env=clean_environment()
        | {"CUDA_MODULE_LOADING": "EAGER"}
        | {name: str(value) for name, value in variables.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def run(sm, *arguments, log=None, execute=True, **variables):
    return start(*simulated(sm, program(), *arguments, log=log, execute=execute), **variables)


def printed(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("sm", CHIPS)
def test_a_kernel_runs_and_is_logged(sm, tmp_path):
    log = tmp_path / "not" / "there"
    assert printed(run(sm, "doubles", log=log, SIMGPU_BANKS="0", SIMGPU_QMD=1)) == [0, 0, 2, 4, 6]
    (launch,) = read_launches(log)
    assert (launch.grid, launch.block, launch.record["size"]) == ((1, 1, 1), (4, 1, 1), len(launch.code))
    assert launch.code and launch.code in program().read_bytes()
    assert launch.banks[0] and len(launch.record["qmd"]) == 96 * 8


@pytest.mark.parametrize("sm", CHIPS)
@pytest.mark.parametrize("execute", [True, False])
def test_the_drivers_copy_works_and_is_marked(sm, execute, tmp_path):
    assert printed(run(sm, "copies", log=tmp_path, execute=execute)) == [0, 1, 2, 0, 0]
    assert [record["driver"] for record in json_lines(tmp_path / "launches.jsonl")] == [True, False]


def test_without_execution_nothing_is_computed_and_nothing_faults():
    assert printed(run(121, "doubles", execute=False)) == printed(run(121, "traps", execute=False)) == [0] * 5


def test_time_follows_the_instructions_or_else_the_code():
    short, long, idle_short, idle_long = (
        printed(run(90, "times", n, execute=e)) for e in (True, False) for n in (4000, 8000)
    )
    assert long / short == pytest.approx(2, rel=0.1) and idle_long == idle_short > 0


@BOTH_LAYOUTS
@pytest.mark.parametrize(
    "arguments, error, reason",
    [
        ("unmapped 512", ILLEGAL_ADDRESS, "0x1000, where nothing is mapped"),
        ("freed", ILLEGAL_ADDRESS, "where nothing is mapped"),
        ("misaligned 2", MISALIGNED_ADDRESS, "misaligned"),
        ("beyond_shared 9000", ILLEGAL_ADDRESS, "bytes of shared memory"),
        ("recurses 1000", ILLEGAL_ADDRESS, "bytes of stack"),
        ("traps", LAUNCH_FAILED, "BPT.TRAP"),
        ("deadlocks", LAUNCH_FAILED, "wait for each other"),
    ],
)
def test_the_program_sees_a_fault(sm, arguments, error, reason):
    done = run(sm, *arguments.split())
    assert printed(done)[0] == error and reason in done.stderr


@BOTH_LAYOUTS
@pytest.mark.parametrize(
    "kernel, message",
    [("samples", "unknown instruction TLD"), ("permutes", "unknown modifier .F4E"), ("prints", "vprintf")],
)
def test_what_is_not_simulated_stops_the_run_by_name(sm, kernel, message):
    done = run(sm, kernel)
    assert (done.returncode, done.stdout) == (STOPPED, "") and message in done.stderr


def run_edited(tmp_path, edit, **options):
    """`edit` changes the bytes of a kernel's code, in its cubin."""
    source = 'extern "C" __global__ void work(int *out) { out[threadIdx.x] = 1; __syncthreads(); out[0] += out[1]; }'
    image, loader = nvcc(source, "-cubin", "-arch=sm_90"), nvcc(LOADER, output="loader")
    assert printed(start(*simulated(90, loader, image, log=tmp_path / "before"))) == 0
    (launch,) = read_launches(tmp_path / "before")
    (tmp_path / "edited").write_bytes(image.read_bytes().replace(launch.code, edit(launch.code)))
    return launch.code, start(*simulated(90, loader, tmp_path / "edited", log=tmp_path / "after", **options))


@pytest.mark.parametrize(
    "edit, reason",
    [
        (lambda code: b"\xff" * 16 + code[16:], "nvdisasm knows no instruction"),
        (lambda code: code[:2] + bytes([200]) + code[3:], "R200, c[0x0][0x28]` in a launch with"),
        (lambda code: code.replace(BARRIER_0, BARRIER_4), "0x4` in a launch with 1 barriers"),
    ],
    ids=["no instruction", "a register that the launch lacks", "a barrier that it lacks"],
)
def test_illegal_code_is_a_fault(tmp_path, edit, reason):
    _, done = run_edited(tmp_path, edit)
    assert printed(done) == ILLEGAL_INSTRUCTION and reason in done.stderr


def test_a_kernel_without_a_closing_branch_has_a_size(tmp_path):
    """As cuBLAS's nvjet kernels. The branch gives way to a second EXIT."""
    code, done = run_edited(tmp_path, lambda code: code[:-16] + code[-32:-16], execute=False)
    (launch,) = read_launches(tmp_path / "after")
    assert (
        printed(done) == 0 and launch.code.startswith(code[:-16]) and launch.code in (tmp_path / "edited").read_bytes()
    )


@pytest.mark.parametrize("sm", CHIPS)
def test_a_cooperative_node_shows_as_its_kernel(sm, tmp_path):
    for name in ("cooperates", "graph"):
        assert printed(run(sm, name, 5, log=tmp_path / name)) == [0, 5, 5, 5, 15]
    assert read_launches(tmp_path / "graph") == read_launches(tmp_path / "cooperates") != []


@BOTH_LAYOUTS
def test_the_grid_counts_blocks_not_clusters(sm, tmp_path):
    assert printed(run(sm, "clustered", log=tmp_path)) == [0, 264, 265, 364, 365]
    assert [launch.grid for launch in read_launches(tmp_path)] == [(4, 6, 1)]


@pytest.mark.parametrize("abruptly", [0, 1], ids=["exit", "_exit"])
def test_launches_that_nobody_waits_for_are_logged(abruptly, tmp_path):
    """The first of them never ends."""
    assert run(121, "leaves", abruptly, log=tmp_path).returncode == 0
    assert len(read_launches(tmp_path)) == 51


@BOTH_LAYOUTS
def test_streams_wait_for_each_others_events(sm):
    assert printed(run(sm, "streams")) == [0, 1234, 3000 + 1500 + 1000 + 750, 0, 0]


def test_a_kernel_can_wait_for_the_host():
    assert printed(run(121, "waits")) == [0, 1, 1, 7, 0]


def test_nvdisasm_runs_unseen_and_only_for_new_code(tmp_path):
    first, second = (run(90, "children", SIMGPU_CACHE=tmp_path, SIMGPU_TRACE=1) for _ in range(2))
    assert first.returncode == second.returncode == 0
    assert "nvdisasm reads" in first.stderr and "nvdisasm" not in second.stderr


def test_a_damaged_cache_is_not_believed(tmp_path):
    run(90, "doubles", SIMGPU_CACHE=tmp_path)
    (cache,) = tmp_path.iterdir()
    assert b"SR_TID.X" in (before := cache.read_bytes())
    cache.write_bytes(before.replace(b"SR_TID.X", b"SR_TID.Y"))
    assert printed(run(90, "doubles", SIMGPU_CACHE=tmp_path)) == [0, 0, 2, 4, 6]


def test_the_launcher_keeps_the_environment_and_adds_itself_once(tmp_path):
    script = 'echo "$LD_PRELOAD $LD_LIBRARY_PATH $SIMGPU_LOG"; exit 3'
    command = simulated(90, *simulated(121, "sh", "-c", script, log="log"))
    done = start(*command, cwd=tmp_path, LD_PRELOAD="libm.so.6", LD_LIBRARY_PATH="/elsewhere")
    preloads, places, log = done.stdout.split()
    assert (done.returncode, log) == (3, str(tmp_path.resolve() / "log"))
    assert preloads == f"libm.so.6:{LAUNCHER.resolve().with_name('libsimgpu.so')}" and places.endswith(":/elsewhere")


@pytest.mark.parametrize(
    "arguments, variables, status, message",
    [
        ("-- true", {}, 2, "--sm is missing"),
        ("--sm 90", {}, 2, "the command is missing"),
        ("--sm 80 -- true", {}, 2, "--sm 80 is not simulated"),
        ("--sm 90 --fast -- true", {}, 2, "usage:"),
        ("--sm 90 -- true", {"SIMGPU_DRIVER": "/"}, 125, "there is no libcuda.so.1 in /"),
        ("--sm 90 --log /dev/null/log -- true", {}, 125, "cannot make the log's directory"),
        ("--sm 90 -- no-such-command", {}, 127, "cannot run no-such-command"),
    ],
)
def test_the_launcher_refuses(arguments, variables, status, message):
    done = start(LAUNCHER, *arguments.split(), **variables)
    assert done.returncode == status and message in done.stderr


def test_the_launcher_says_what_a_checkout_lacks(tmp_path):
    for directory in ("build", ".tools/driver/cuda-compat"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / ".tools/driver/cuda-compat/libcuda.so.1").touch()
    command = [shutil.copy(LAUNCHER, tmp_path / "build"), "--sm", "90"]
    assert "libsimgpu.so is missing" in start(*command, "--", "/bin/true").stderr
    shutil.copy(LAUNCHER.with_name("libsimgpu.so"), tmp_path / "build")
    assert "nvdisasm is neither" in start(*command, "--", "/bin/true", PATH="").stderr
    assert start(*command, "--no-execute", "--", "/bin/true", PATH="").returncode == 0


BEYOND_THE_SIMULATOR = r"""
__global__ void decides(cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, 0); }
int main(int argc, char **) {
    if (argc > 1) {
        int values[64] = {};
        cudaArray_t array;
        const auto format = cudaCreateChannelDesc<int>();
        cudaMallocArray(&array, &format, 8, 8);
        cudaMemcpy2DToArray(array, 0, 0, values, 32, 32, 8, cudaMemcpyDefault);
        return cudaMemcpy2DFromArray(values, 32, array, 0, 0, 32, 8, cudaMemcpyDefault);
    }
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
    cudaGraphCreate(&graph, 0);
    cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault);
    loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
    cudaGraphAddNode(&node, graph, 0, 0, 0, &loop);
    cudaStreamBeginCaptureToGraph(cudaStreamPerThread, loop.conditional.phGraph_out[0], 0, 0, 0, cudaStreamCaptureModeGlobal);
    decides<<<1, 1, 0, cudaStreamPerThread>>>(loop.conditional.handle);
    cudaStreamEndCapture(cudaStreamPerThread, 0);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, 0);
    return cudaDeviceSynchronize();
}
"""


@pytest.mark.parametrize("arguments, said", [(["array"], "CUDA arrays"), ([], "launches from the device")])
def test_what_is_not_simulated_stops_the_run_and_gives_no_wrong_answer(arguments, said):
    words = simulated(90, nvcc(BEYOND_THE_SIMULATOR, "-arch=sm_90", output="app"), *arguments)
    done = start(*words)
    assert done.returncode == STOPPED and said in done.stderr

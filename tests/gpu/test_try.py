"""`try`, from the command line, with a program that tells which results it has seen."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from replays import command

from support.programs import BUILD, PATIENCE, wait_until
from support.toolkit import cubin, nvcc, ptx

pytestmark = pytest.mark.chips(121)

KERNEL = """
template <int SIZE> __global__ void count_up(int *out, int n) {{
    int sum = 0;
    {body}
    out[threadIdx.x] = sum;
}}
template __global__ void count_up<32>(int *, int);
"""
SLOW = KERNEL.format(
    body='for (int i = 0; i < n; i++) asm volatile("mad.lo.s32 %0, %1, %1, %0;" : "+r"(sum) : "r"(threadIdx.x));'
)
FAST = KERNEL.format(body="sum = n * threadIdx.x * threadIdx.x;")
WRONG = KERNEL.format(body="sum = n * threadIdx.x;")
HOST = r"""
#include <cstdio>
#include <cstring>
#include <poll.h>
#include <unistd.h>
// Runs until its input ends, and echoes that. With "graph" it launches a graph; a "w" makes its launches wider.
int main(int argc, char **argv) {
    int *out, results[64], width = 32, wrong = 0, round = 0;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable = nullptr;
    cudaMalloc(&out, sizeof results), cudaStreamCreate(&stream);
    if (argc > 1 && !strcmp(argv[1], "graph")) {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        count_up<32><<<1, 32, 0, stream>>>(out, 2999), count_up<32><<<1, 32, 0, stream>>>(out, 3000);
        cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph, 0);
    }
    for (char c;; round++) {
        int n = executable ? 3000 : 3000 + round % 7;
        if (executable) cudaGraphLaunch(executable, stream);
        else count_up<32><<<1, width, 0, stream>>>(out, n);
        if (cudaMemcpy(results, out, sizeof results, cudaMemcpyDeviceToHost)) return 1;
        wrong += results[5] != 25 * n;
        pollfd input = {0, POLLIN};
        if (poll(&input, 1, 5) <= 0) continue;
        if (read(0, &c, 1) != 1) break;
        width = c == 'w' ? 64 : width;
        putchar(c), fflush(stdout);
    }
    printf("%d wrong\n", wrong);
    return argc > 2 ? 3 : 0;
}
"""


def application(gpu, *flags):
    return nvcc(SLOW + HOST, *(flags or [f"-arch={gpu.arch}"]), output="app")


class Session:
    def __init__(self, gpu, *arguments):
        self.directory, self.temporary = gpu.directory, gpu.directory / "temporary"
        self.temporary.mkdir()
        words = [BUILD / "cubinshim", "try", *arguments]
        with (gpu.directory / "out").open("w") as out, (gpu.directory / "err").open("w") as err:
            self.process = gpu.start(
                *words,
                variables={"TMPDIR": str(self.temporary)},
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def text(self, name="err"):
        return (self.directory / name).read_text()

    def wait_for(self, text, name="err"):
        wait_until(lambda: text in self.text(name) or self.process.poll() is not None, self.text)
        assert text in self.text(name), self.text()

    def type(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def survivors(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            try:
                state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
            except (OSError, ValueError):
                continue
            found += [path] * (int(session) == self.process.pid and state != "Z")
        return found

    def finish(self, closes=True):
        if closes:
            self.process.stdin.close()
        status = self.process.wait(PATIENCE)
        if status == -signal.SIGKILL:
            wait_until(lambda: not self.survivors())
        assert not self.survivors() and not list(self.temporary.iterdir())
        return status


def test_each_save_is_checked_before_it_reaches_the_program(gpu):
    source, header = gpu.directory / "fast.cu", gpu.directory / "include/body.h"
    header.parent.mkdir()
    header.write_text("#define BODY sum = undeclared;")
    source.write_text(WRONG)
    session = Session(gpu, "fast.cu", "--", "-Iinclude", "--", application(gpu))
    session.wait_for("the program goes on with its own code")
    assert "count_up<32>: differs: it is wrong in 30 i32 elements of parameter 0" in session.text()
    assert not (gpu.directory / "fast.pinned.cubin").exists()

    source.write_text('#include "body.h"\n' + KERNEL.format(body="BODY"))
    session.wait_for('identifier "undeclared" is undefined')
    header.write_text("#define BODY sum = n * threadIdx.x * threadIdx.x;")
    session.wait_for("edit 3 is in fast.pinned.cubin; to run with it: cubinshim run --patch fast.pinned.cubin -- ")
    assert "; faster: 0." in session.text() and "the replay's" not in session.text()
    right = (gpu.directory / "fast.pinned.cubin").read_bytes()

    header.write_text("#define BODY sum = misspelt;")
    session.wait_for('identifier "misspelt" is undefined')
    header.write_text("#define BODY out[(long)n << 30] = 1;")
    session.wait_for("the program goes on with edit 3")
    assert "count_up<32>: failed: it faulted with CUDA_ERROR_ILLEGAL_ADDRESS" in session.text()
    session.type("echo\n")
    assert session.finish() == 1
    assert session.text("out") == "echo\n0 wrong\n"
    assert (gpu.directory / "fast.pinned.cubin").read_bytes() == right


def test_a_new_shape_is_checked_before_the_edit_runs_it(gpu):
    (gpu.directory / "narrow.cu").write_text(
        KERNEL.format(body="sum = blockDim.x > 32 ? 0 : n * threadIdx.x * threadIdx.x;")
    )
    session = Session(gpu, "narrow.cu", "--", application(gpu))
    session.wait_for("edit 1 is in narrow.pinned.cubin")
    session.type("w")
    session.wait_for("edit 1 had passed the earlier records; the program goes on with its own code")
    assert session.finish() == 1 and session.text("out") == "w0 wrong\n"
    assert not (gpu.directory / "narrow.pinned.cubin").exists()


@pytest.mark.chips(90, 121)
def test_in_a_graph_with_json_and_an_interrupt(gpu):
    (gpu.directory / "fast.cu").write_text(FAST)
    session = Session(gpu, "fast.cu", "--json", "-o", "kept/it's.cubin", "--", application(gpu), "graph")
    session.wait_for("\n", "out")
    os.killpg(session.process.pid, signal.SIGINT)
    assert session.finish(closes=False) == 0
    answer = json.loads(session.text("out"))
    (kernel,) = answer["kernels"]
    assert (answer["verdict"], answer["file"], kernel["timed_in"]) == ("identical", "kept/it's.cubin", "program")
    assert kernel["speed"] == "faster" and 0 < kernel["graph_gain_us"] < kernel["graph_us"]


@pytest.mark.parametrize("kind", ["cu", "ptx", "cubin", "a program from PTX"])
def test_a_short_program_is_finished_from_the_records(gpu, kind):
    made = {"ptx": lambda: ptx(FAST, f"compute_{gpu.sm}"), "cubin": lambda: cubin(FAST, gpu.arch)}
    name = f"fast.{kind if kind in made else 'cu'}"
    (gpu.directory / name).write_bytes(made[kind]().read_bytes() if kind in made else FAST.encode())
    app = application(gpu, "-arch=compute_75") if kind == "a program from PTX" else application(gpu)
    session = Session(gpu, name, "--", app, "direct", "fails")
    assert session.finish() == 0, session.text()
    assert (
        "count_up<32>: identical on 1 launch; faster: 0." in session.text() and "exited with status 3" in session.text()
    )
    assert "the time is the replay's, since the program ended before a verdict" in session.text()
    command(gpu, "run", "--strict", "--patch", "fast.pinned.cubin", "--", "sh", "-c", f"{app} </dev/null", status=0)
    assert gpu.output == "0 wrong\n" and " replaced " in gpu.log


@pytest.mark.parametrize(
    ("source", "words", "status", "said"),
    [
        (FAST.replace("count_up", "count_down"), None, 1, "the code that has run has no function"),
        ("__global__ void broken(", None, 1, "error"),
        (FAST, ["true"], 1, "fast.cu: unchecked: the program launched no kernel"),
        (FAST, ["./absent"], 127, "./absent: No such file or directory"),
        (FAST, ["sh", "-c", "trap '' TERM; setsid sleep 1000 & sleep 1000 &"], 1, "launched no kernel"),
    ],
    ids=["another kernel", "a compile error", "no CUDA", "no program", "orphans"],
)
def test_ends_without_a_verdict(gpu, source, words, status, said):
    (gpu.directory / "fast.cu").write_text(source)
    session = Session(gpu, "fast.cu", "--", *(words or [application(gpu)]))
    assert session.finish() == status and said in session.text() and "temporary" not in session.text()


@pytest.mark.parametrize(
    ("number", "group"), [("SIGTERM", False), ("SIGHUP", True), ("SIGKILL", False), ("SIGKILL", True)]
)
def test_nothing_is_left_after_a_signal_in_the_middle_of_a_build(gpu, number, group):
    (gpu.directory / "fast.cu").write_text(FAST)
    compiler = gpu.directory / "nvcc"
    compiler.write_text('#!/bin/sh\ntouch "$TMPDIR/litter" compiling\nexec sleep 1000\n')
    compiler.chmod(0o755)
    session = Session(gpu, "fast.cu", "--nvcc", compiler, "--", "sh", "-c", f"{application(gpu)}; true")
    wait_until((gpu.directory / "compiling").exists, session.text)
    time.sleep(0.05)
    (os.killpg if group else os.kill)(session.process.pid, getattr(signal, number))
    assert session.finish(closes=False) == -getattr(signal, number)


COUNTS_SIGNALS = """
import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: print("one", flush=True))
signal.signal(signal.SIGUSR2, lambda *_: sys.exit())
print("ready", flush=True)
time.sleep(1000)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(gpu, send):
    (gpu.directory / "fast.cu").write_text(FAST)
    session = Session(gpu, "fast.cu", "--", sys.executable, "-c", COUNTS_SIGNALS)
    session.wait_for("ready", "out")
    send(session.process.pid, signal.SIGUSR1)
    session.wait_for("one", "out")
    os.kill(session.process.pid, signal.SIGUSR2)
    assert session.finish() == 1 and session.text("out") == "ready\none\n"


def test_the_result_is_not_written_over_a_header(gpu):
    (header := gpu.directory / "note.h").write_text("// kept")
    (gpu.directory / "fast.cu").write_text('#include "note.h"\n' + FAST)
    session = Session(gpu, "fast.cu", "-o", "note.h", "--", application(gpu))
    session.wait_for("would overwrite the input")
    session.finish()
    assert header.read_text() == "// kept"

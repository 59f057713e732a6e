"""Swaps and timing beside captures, programmatic launches, forks and ending contexts."""

import sys

import pytest
from snippets import snippet

from support.kernels import STATE, kernel, module, stateful
from support.toolkit import cubin, nvcc

WORK = """
from scenarios import Work, deliver
work = Work(sys.argv[1])
"""


@pytest.mark.parametrize("ending", ["cuStreamDestroy_v2", "cuStreamEndCapture"])
def test_a_swap_loads_while_a_capture_is_open_or_abandoned(gpu, ending):
    script = """
stream, other = get("cuStreamCreate", 1), get("cuStreamCreate", 1)
call("cuStreamBeginCapture_v2", stream, 0)
work.launch(stream)
if "Destroy" in sys.argv[3]:
    call(sys.argv[3], stream)
deliver(sys.argv[2])
work.launch(other)
if "End" in sys.argv[3]:
    call(sys.argv[3], stream, byref(c_void_p()))
call("cuThreadExchangeStreamCaptureMode", byref(c_int(2)))
answer = work.read()
"""
    images = cubin(module(), gpu.arch), cubin(kernel("shorter"), gpu.arch)
    assert set(gpu.run(*snippet(WORK + script, *images, ending), live=1, profile=1, report="events")) == {1}
    assert [(row["launches"], row["timed"]) for row in gpu.report()["profile"]] == [(1, 1)]


@pytest.mark.chips(121)
@pytest.mark.parametrize("body, overlaps", [("out[i] = bias;", False), ("out[i] = 7 * n;", True)])
def test_a_programmatic_launch_does_not_overlap_our_copy(gpu, body, overlaps):
    script = """
import struct
deliver(sys.argv[2])
work.set(b"bias", 21)
call("cuCtxSynchronize")
attribute = ctypes.create_string_buffer(struct.pack("<iii", 6, 0, 1), 72)
config = struct.pack("<7I4xQQI4x", 1, 1, 1, 128, 1, 1, 0, get("cuStreamCreate", 1).value, ctypes.addressof(attribute), 1)
for _ in range(3):
    call("cuLaunchKernelEx", config, work.function, (c_void_p * 3)(*map(ctypes.addressof, work.values)), None)
answer = work.read()
"""
    images = cubin(stateful(), gpu.arch), cubin(stateful(body), gpu.arch)
    assert set(gpu.run(*snippet(WORK + script, *images), live=1, report="events", SIMGPU_QMD=1)) == {21}
    # The bit of the launch descriptor that lets a grid start before the one ahead of it has ended.
    assert bool(int(gpu.launches[-1].record["qmd"][8 * 22 : 8 * 23], 16) >> 27 & 1) == overlaps


def test_a_constructor_loads_ptx_that_has_to_be_linked(gpu):
    """It holds the dynamic loader's lock, which the driver's linker takes."""
    source = (
        kernel("original")
        + """
        extern "C" float run() {
            float *out, result;
            cudaMalloc(&out, 512);
            work<<<1, 128>>>(out, out, 3);
            cudaMemcpy(&result, out, 4, cudaMemcpyDeviceToHost);
            return result;
        }"""
    )
    flags = "-shared", "-Xcompiler=-fPIC"
    kernels = nvcc(source, "-gencode=arch=compute_80,code=compute_80", "-rdc=true", *flags, output="kernels.so")
    caller = nvcc('extern "C" float run(); float result = run();', *flags, "-Xlinker", kernels, output="caller.so")
    gpu.patch(cubin(kernel("shorter"), gpu.arch, "-rdc=true"))
    script = "import ctypes, sys; print(ctypes.c_float.in_dll(ctypes.CDLL(sys.argv[1]), 'result').value)"
    assert gpu.run(sys.executable, "-c", script, caller) == 1


def test_a_forked_worker_reports(gpu):
    script = f"""
import multiprocessing, sys
sys.path.append({str(__file__.rpartition("/")[0])!r})
from scenarios import call, get, loop
def worker():
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
    loop(sys.argv[1], 5)
process = multiprocessing.get_context("fork").Process(target=worker)
process.start()
process.join()
print(process.exitcode)
"""
    assert gpu.run(sys.executable, "-c", script, cubin(module(), gpu.arch), profile=1, report="events") == 0
    assert [(row["launches"], row["timed"], row["provisional"]) for row in gpu.report()["profile"]] == [(5, 5, False)]


def test_second_modules_are_unloaded_and_contexts_end_while_kernels_run(gpu):
    script = """
import struct
answer, image = [], read(sys.argv[2])
for number in range(24):
    open("version", "wb").write(image.replace(struct.pack("<f", 1234.5), struct.pack("<f", number)))
    deliver("version")
    work.set(b"counter", 1000)
    answer.append(work.result()[0])
    if number == 20:
        call("cuDevicePrimaryCtxReset_v2", 0)
        call("cuCtxSetCurrent", context := get("cuDevicePrimaryCtxRetain", 0))
        work = Work(sys.argv[1])
"""
    images = cubin(stateful(), gpu.arch), cubin(STATE + kernel("out[i] = counter + 1234.5f;"), gpu.arch)
    results = gpu.run(*snippet(WORK + script, *images), live=1, profile=1, report="events", CUDA_LOG_FILE="driver.log")
    assert results == [1000 + number for number in range(24)] and gpu.report()["profile"][0]["timed"] == 24
    assert "[E]" not in (gpu.directory / "driver.log").read_text()

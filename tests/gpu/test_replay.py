"""The verdicts of `replay`."""

import json
import os
import pty
import re
import subprocess

import pytest
from replays import candidates, command, pin_candidates, program, record, replay, verdicts

from support.kernels import kernel
from support.programs import BUILD
from support.toolkit import cubin, fatbin

pytestmark = pytest.mark.chips(121)


def sums(body):
    return f"__global__ void sums(float *out, const float *in, int n) {{ int i = threadIdx.x; float s = 0; {body} }}"


FORWARDS = "for (int j = 0; j < n; j++) s += in[(i + j) % 128];"
BACKWARDS = "for (int j = n; j-- > 0;) s += in[(i + j) % 128];"
RIGHT = FORWARDS + "out[i] = s;"
TWO_SHAPES = """
import random
for block in 128, 64:
    values = holding(pack("f", (random.Random(i).uniform(-1, 1) for i in range(128))))
    run(module, "{name}", holding(bytes(4 * block)), values, 50, block=block)
"""
SUMS = TWO_SHAPES.format(name="_Z4sumsPfPKfi")


@pytest.mark.chips(90, 121)
def test_wrong_kernels_never_pass(gpu):
    record(gpu, sums(RIGHT), SUMS)
    bodies = {
        "right": '_Pragma("unroll 1")' + RIGHT,
        "reorders": BACKWARDS + "out[i] = s;",
        "idle": "",
        "zeros": "out[i] = 0;",
        "skips_last": FORWARDS + "if (i + 1 < blockDim.x) out[i] = s;",
        "skips_a_term": RIGHT.replace("j < n", "j < n - 1"),
        "spoils": RIGHT + "__syncthreads(); if (i == 7) ((float *)in)[i] *= 1.0000002f;",
        "one_shape": FORWARDS + "out[i] = blockDim.x == 128 ? s : 0;",
        "overruns": RIGHT + "if (!i) out[blockDim.x + (blockDim.x == 128) * 5000] = 0;",
        "not_a_number": FORWARDS + "out[i] = i == 9 ? 0.0f / (n - 50) : s;",
    }
    candidates(gpu, **{name: sums(body) for name, body in bodies.items()})
    results = replay(gpu)
    assert verdicts(results) == dict.fromkeys(bodies, "differs") | {
        "right": "identical",
        "reorders": "close",
        "one_shape": "differs identical",
    }
    last = results["skips_last"][0]
    assert last["reason"].startswith(
        "it does not write 1 f32 element of parameter 0; element 127 (byte 508) is 0, not "
    )
    assert last["difference"] | {"expected": 0} == dict(
        parameter="0", type="f32", offset=508, count=1, expected=0, got=0
    )
    assert "it changes 1 f32 element of parameter 1, which the original leaves alone" in results["spoils"][0]["reason"]
    assert results["overruns"][1]["reason"] == "it writes 4 bytes out of bounds, from byte 256 of parameter 0 on"
    for each in results["right"]:
        assert each["interval"][0] <= each["ratio"] <= each["interval"][1] and each["original_us"] > 0
    assert results["idle"][0]["ratio"] is None

    table = command(gpu, "replay", "records", "--patch", "candidates/right.cubin", status=0)
    assert re.fullmatch(
        r"sums\n  right.cubin  identical  on 2 of 2  \w+: [\d.]+ \([\d.]+ to [\d.]+\), .* us -> .* us\n", table
    )
    command(gpu, "replay", "records", "--patch", "candidates/reorders.cubin", "--tolerance", "0", status=1)


def test_a_fault_or_a_hang_harms_no_other_candidate(gpu):
    record(gpu, sums(RIGHT), SUMS)
    candidates(
        gpu,
        a_faults=sums("out[(long)n << 30] = 1;"),
        b_right=sums(RIGHT),
        c_hangs=sums("while (((volatile float *)in)[0] < 5) {} out[i] = 1;"),
        d_traps=sums("__trap();"),
        e_refused=sums(RIGHT).replace("void", "void __launch_bounds__(32)"),
        f_right=sums(RIGHT),
        g_stranger=kernel("shorter"),
    )
    results = replay(gpu, "--timeout", 4)
    assert (
        " ".join(verdicts(results)[name] for name in sorted(results))
        == "failed identical failed failed failed identical unchecked"
    )
    assert results["a_faults"][0]["reason"] == "it faulted with CUDA_ERROR_ILLEGAL_ADDRESS"
    assert [each["reason"][:17] for each in results["c_hangs"]] == ["it did not end in", "it hung on 0001.j"]
    assert results["e_refused"][0]["reason"].startswith("it is refused: ")
    assert results["g_stranger"][0]["record"] is None


def test_without_a_type_the_comparison_is_exact(gpu):
    def untyped(body):
        return 'extern "C" ' + sums(body)

    record(gpu, untyped(RIGHT), TWO_SHAPES.format(name="sums"))
    candidates(gpu, reorders=untyped(BACKWARDS + "out[i] = s;"))
    (first, _) = replay(gpu)["reorders"]
    assert first["verdict"] == "differs" and re.search(r"would be \S+e-0[67] as f32, .* `--type 0=T`", first["reason"])
    for flag in "0=f32", "FLOAT":
        assert verdicts(replay(gpu, "--type", flag, status=0)) == {"reorders": "close"}
    assert verdicts(replay(gpu, "--type", "i32", "--type", "9=f32")) == {"reorders": "differs"}
    assert "no record has a pointer or a variable 9" in gpu.log


NARROW = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__global__ void narrow(__half *halves, __nv_bfloat16 *__restrict__ brains, const float *in) {{
    int i = threadIdx.x;
    halves[i] = __ushort_as_half(__half_as_ushort(__float2half(in[i])) + {});
    brains[i] = __ushort_as_bfloat16(__bfloat16_as_ushort(__float2bfloat16(in[i])) + {});
}}
"""


def test_half_and_bfloat16_come_from_the_name(gpu):
    text = (
        'run(module, "_Z6narrowP6__halfP13__nv_bfloat16PKf", holding(bytes(256)), holding(bytes(256)), holding(RAMP))'
    )
    record(gpu, NARROW.format(0, 0), text)
    candidates(gpu, last_place=NARROW.format(1, 1), half=NARROW.format(8, 0), brain=NARROW.format(0, 8))
    results = replay(gpu, "--untimed")
    assert verdicts(results) == {"last_place": "close", "half": "differs", "brain": "differs"}
    assert [results[name][0]["difference"]["type"] for name in ("half", "brain")] == ["f16", "bf16"]
    assert results["brain"][0]["difference"]["got"] in (
        v["difference"]["expected"] + 2.0**e for v in results["brain"] for e in range(-4, 0)
    )


def test_what_the_tolerance_must_not_excuse(gpu):
    """A mask's huge values, an update that is small beside the value, and a buffer that holds the result already."""
    source = """
    #define I threadIdx.x
    __global__ void masks(float *out, const float *in) {{ out[I] = I % 4 ? -1e30f : in[I] * {factor}; }}
    __global__ void nudges(float *out, const float *in) {{ if (I < {end}) out[I] += in[I] * 1e-6f; }}
    __global__ void repeats(float *out, const float *in) {{ if (I < {end}) out[I] = in[I] * 2; }}
    """
    text = """
run(module, "_Z5masksPfPKf", holding(bytes(512)), holding(RAMP))
run(module, "_Z6nudgesPfPKf", holding(RAMP), holding(RAMP))
run(module, "_Z7repeatsPfPKf", holding(pack("f", (i and i / 8 + 2 for i in range(128)))), holding(RAMP))
"""
    record(gpu, source.format(factor=1, end=128), text)
    candidates(gpu, same=source.format(factor=1, end=128), wrong=source.format(factor="1.001f", end=127))
    pin_candidates(gpu, "wrong")
    results = replay(gpu, "--untimed")
    assert verdicts(results) == {"same": "identical", "wrong": "differs"}
    assert "element 127 (byte 508) on; the buffer only happened to hold the result" in results["wrong"][2]["reason"]


def test_an_unstable_original_and_a_workspace(gpu):
    def source(value, stamp="(unsigned)now"):
        return f"""extern "C" __global__ void work(float *out, unsigned *stamps) {{
            unsigned long long now;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
            out[threadIdx.x] = {value}, stamps[threadIdx.x] = {stamp}; }}"""

    record(gpu, source(1), 'run(module, "work", holding(RAMP), holding(RAMP))')
    candidates(gpu, right=source(1, 0), wrong=source(2))
    results = replay(gpu)
    assert verdicts(results) == {"right": "unchecked", "wrong": "unchecked"}
    assert "parameter 1 change from run to run, and their type is not known" in results["right"][0]["reason"]
    assert "by more than rounding" in replay(gpu, "--type", "u32")["right"][0]["reason"]
    assert verdicts(replay(gpu, "--ignore", "1")) == {"right": "identical", "wrong": "differs"}


def test_a_sum_by_atomics_is_close_to_itself(gpu):
    source = "__global__ void total(float *out, const float *in) {{ atomicAdd(out, in[{}]); }}"
    text = """
import random
values = holding(pack("f", (random.Random(i).random() for i in range(8192))))
run(module, "_Z5totalPfPKf", holding(bytes(4)), values, grid=64)
"""
    index = "blockIdx.x * 128 + threadIdx.x"
    record(gpu, source.format(index), text)
    candidates(gpu, reorders=source.format(f"8191 - ({index})"), wrong=source.format("threadIdx.x"))
    found = verdicts(replay(gpu, "--untimed"))
    assert found["wrong"] == "differs" and found["reorders"] in ("close", "identical")


def test_a_candidate_that_goes_wrong_in_a_later_run(gpu):
    record(gpu, sums(RIGHT), SUMS)
    candidates(gpu, tires="__device__ int runs;" + sums(FORWARDS + "out[i] = s + (atomicAdd(&runs, 1) >= blockDim.x);"))
    assert replay(gpu)["tires"][0]["reason"].startswith("in a later run, it is wrong in 128 f32 elements")


def test_a_candidate_with_its_own_shape_and_times_that_tell(gpu):
    record(gpu, sums(RIGHT), SUMS.replace("50", "400"))
    (gpu.directory / "blocks.cu").write_text(sums("i += blockIdx.x * blockDim.x;" + RIGHT))
    flags = "--against", "records/code", "--block", "x1/2", "--grid", "x2", "-o", "candidates/blocks.cubin"
    command(gpu, "build", "blocks.cu", *flags, status=0)
    candidates(gpu, slow=sums("for (int k = 0; k < 4; k++) { s = 0; " + FORWARDS + "((volatile float *)out)[i] = s; }"))
    results = replay(gpu, status=0)
    assert verdicts(results) == {"blocks": "identical", "slow": "identical"}
    assert all(each["speed"] == "slower" and each["ratio"] > 2 for each in results["slow"])


def test_a_program_that_runs_from_ptx(gpu):
    words = list(program(gpu, sums(RIGHT), SUMS))
    words[-1] = fatbin(sums(RIGHT), ["compute_75"])
    gpu.run(*words, record="records")
    for name, body in ("reorders", BACKWARDS + "out[i] = s;"), ("idle", ""):
        (gpu.directory / f"{name}.cu").write_text(sums(body))
        command(gpu, "build", f"{name}.cu", "--against", "records/code", "-o", f"candidates/{name}.cubin", status=0)
    assert verdicts(replay(gpu)) == {"reorders": "close", "idle": "differs"}


def test_a_damaged_block_names_the_file_and_spares_the_other_records(gpu):
    first, _ = record(gpu, sums(RIGHT), SUMS)
    candidates(gpu, same=sums(RIGHT))
    block = gpu.directory / "records/blocks" / next(c["block"] for r in first["regions"] for c in r["changed"])
    block.write_bytes(block.read_bytes()[::-1])
    assert [each["verdict"] for each in replay(gpu, status=2)["same"]] == ["unchecked", "identical"]
    assert f"0001.json: the record is damaged: records/blocks/{block.name}: its contents are not those" in gpu.log


def test_a_record_of_another_gpu(gpu):
    gpu.needs_simulator()
    record(gpu, sums(RIGHT), SUMS)
    candidates(gpu, same=sums(RIGHT))
    gpu.sm = 90
    assert replay(gpu)["same"][0]["reason"] == "it was recorded on sm_121, and this GPU is sm_90"


def test_many_candidates_share_one_process_and_show_progress(gpu):
    record(gpu, sums(RIGHT), SUMS.replace("50", "2"))
    (gpu.directory / "candidates").mkdir()
    for number in range(20):
        (gpu.directory / f"candidates/{number}.cubin").write_bytes(cubin(sums(RIGHT), gpu.arch).read_bytes())
    words = [BUILD / "cubinshim", "replay", "records", "--dir", "candidates", "--json"]
    ours, theirs = pty.openpty()
    variables = {"TERM": "xterm", "LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "loader"}
    output, _ = gpu.start(*words, variables=variables, stdout=subprocess.PIPE, stderr=theirs).communicate()
    assert len(json.loads(output)["replays"]) == 40
    assert b"replaying [####" in os.read(ours, 65536)
    loads = "".join(path.read_text() for path in gpu.directory.glob("loader.*"))
    assert len(re.findall(r"calling init: \S*libcuda\.so", loads)) == 1


DISGUISES = {
    "a hole between outputs": ("out[2 * I] = out[2 * I + 1] * 1e6f * n;", "out[2 * I + 1] = 0;"),
    "an integer among floats": (
        "out[2 * I] = 5, out[2 * I + 1] = __int_as_float(I + 1);",
        "out[2 * I + 1] = __int_as_float(7);",
    ),
    "a flag that was right already": ("out[I] = 5; if (RIGHT) *flag = 0;", ""),
    "a value kept from an earlier launch": (
        "if (RIGHT) out[I] = n;",
        "static __device__ int kept; out[I] = kept ? kept : n; __syncthreads(); kept = out[0];",
    ),
    "a shape whose results were there": (
        "if (RIGHT || blockDim.x == 64) for (int i = I; i < 128; i += blockDim.x) out[i] = 5;",
        "",
    ),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_mistake_in_disguise(gpu, disguise):
    common, mistake = DISGUISES[disguise]
    right, wrong = (
        f"#define RIGHT {int(not body)}\n#define I threadIdx.x\n__global__ void k(float *out, int *flag, int n) {{ {common} {body} }}"
        for body in ("", mistake + ";")
    )
    text = """
out, flag = holding(RAMP), holding(bytes(4))
for n, block in (1, 64), (2, 32):
    run(module, "_Z1kPfPii", out, flag, n, block=block)
"""
    record(gpu, right, text)
    candidates(gpu, right=right, wrong=wrong)
    found = verdicts(replay(gpu, "--untimed"))
    assert found["right"] == "identical" and "differs" in found["wrong"]


def test_a_variable_that_is_reached_by_name_and_through_a_parameter(gpu):
    source = "__device__ float table[128];" + kernel("out[i] = i; __syncthreads(); ((float *)in)[i] = table[127 - i];")
    record(gpu, source, 'run(module, "work", variable(module, "table"), holding(RAMP), 0)')
    candidates(gpu, same=source)
    assert verdicts(replay(gpu, status=0)) == {"same": "identical"}


def test_a_lock_that_is_scrambled_costs_only_that_check(gpu):
    source = kernel(
        "if (!i) while (atomicCAS((int *)in, 0, 1)) {} __syncthreads(); out[i] = n; if (!i) *(int *)in = 0;"
    )
    record(gpu, source, 'run(module, "work", holding(RAMP), holding(bytes(4)), 3)')
    candidates(gpu, same=source)
    assert verdicts(replay(gpu, status=0)) == {"same": "identical"}

"""The module that most tests edit. The GPU suite runs the same edits, so each must compute something else."""

SIGNATURE = "float *out, const float *in, int n"

BODIES = {
    "original": "out[i] = in[i] * 2.0f + in[(i + 1) % 128] * 0.5f + n;",
    "shorter": "out[i] = 1.0f;",
    "longer": """
        float v = in[i];
        #pragma unroll
        for (int j = 0; j < 40; j++) v = v * 0.75f + in[(i + j) & 127];
        out[i] = v;""",
    "more registers": """
        float r[80];
        #pragma unroll
        for (int j = 0; j < 80; j++) r[j] = in[(i + j) & 127];
        #pragma unroll 1
        for (int round = 0; round < n; round++) {
            #pragma unroll
            for (int j = 0; j < 80; j++) r[j] = r[j] * 0.5f + r[(j + 7) % 80] * 0.25f;
        }
        float sum = 0;
        #pragma unroll
        for (int j = 0; j < 80; j++) sum += r[j] * j;
        out[i] = sum;""",
    "stack frame": """
        float local[48];
        #pragma unroll 1
        for (int j = 0; j < 48; j++) local[j] = in[(i + j) & 127];
        local[(n * 7 + i) % 48] += 1;
        out[i] = local[(n + i) % 48] + local[(n * i) % 48];""",
    "jump table": """
        float v = in[i];
        switch ((i + n) % 8) {
        case 0: v = __expf(v); break;
        case 1: v += in[7]; break;
        case 2: v *= in[9] - 3; break;
        case 3: v = __logf(v + 1) * in[3]; break;
        case 4: v -= in[11] * in[12]; break;
        case 5: v = __sinf(v) + in[5]; break;
        case 6: v = __cosf(v) * in[1]; break;
        default: v = -v;
        }
        out[i] = v;""",
    "float division": "out[i] = in[i] / (in[(i + 3) & 127] + n) + (float)((double)in[i] * 1.2345678912345);",
    "shared memory": """
        __shared__ float tile[640];
        for (int j = i; j < 640; j += 128) tile[j] = in[j & 127] + j;
        __syncthreads();
        out[i] = tile[639 - i];""",
    "barriers": """
        out[i] = in[i] + 5;
        asm volatile("bar.sync 3, 128;" ::: "memory");
        float v = out[127 - i];
        asm volatile("bar.sync 1, 128;" ::: "memory");
        out[i] = v * 3;""",
}

EDITS = [name for name in BODIES if name != "original"]


def kernel(body, name="work", signature=SIGNATURE, attributes=""):
    body = BODIES.get(body, body)
    return f'extern "C" __global__ void {attributes} {name}({signature}) {{\nint i = threadIdx.x;\n{body}\n}}\n'


def module(body="original", declarations="", before="out[i] = in[i] / n;", after="shared memory", **options):
    """`work` between two neighbours that have helpers and shared memory of their own."""
    return f"{declarations}\n{kernel(before, 'before')}{kernel(body, **options)}{kernel(after, 'after')}"


STATE = """
__device__ int counter = 5;
__device__ float table[4];
__constant__ float scale[2] = {2.0f, 3.0f};
__constant__ int bias = 7;
"""


def stateful(body="out[i] = in[i] * scale[1] + counter + bias;", declarations=STATE, **options):
    return module(
        body, declarations, before="out[i] = table[i & 3] * scale[0];", after="atomicAdd(&counter, bias);", **options
    )


CALLER = "__device__ float helper(float x);\n" + kernel("out[i] = helper(in[i]) + n;")

HELPERS = {
    "original": "return x * 2.0f;",
    "longer": "for (int j = 0; j < 9; j++) x = x * x * 0.125f + j; return x;",
    "more registers": "const float *in = (const float *)&source; float out[1]; int i = 0, n = x;"
    + BODIES["more registers"]
    + "return out[0];",
    "stack frame": "float local[64]; for (int j = 0; j < 64; j++) local[j] = x + j; return local[(int)(x * 9) & 63];",
    "barriers": 'asm volatile("bar.sync 3, 128;" ::: "memory"); return x + 3;',
    "float division": "return 3.0f / (x + 1);",
    "printf": 'if (threadIdx.x == 0) printf("helper saw %.1f\\n", x); return x - 1;',
    "recursion": "return x > 2 ? helper(x - 1) * x + helper(x - 2) : x + 1;",
}


def helper(body="original", declarations=""):
    source = "__device__ float source[128];\n" if body == "more registers" else ""
    return (
        f"#include <cstdio>\n{declarations}{source}__device__ float helper(float x) {{ {HELPERS.get(body, body)} }}\n"
    )

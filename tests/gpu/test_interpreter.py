"""Plain CUDA programs whose results the host computes too. On the simulated GPU they judge its interpreter."""

import pytest
from snippets import snippet

from support.kernels import kernel
from support.toolkit import cubin, nvcc

# A case is an expression for both sides, or a pair: the device's, and the host's. Its operands are those of OPERANDS.
EXACT = {
    "32-bit integers": [
        *[
            "a + b + c",
            "a - b - 7",
            "a * b + c",
            "c - a * b",
            "a / (b | 1)",
            "a % (b | 1)",
            "a / 7",
            "i / 10",
            "i % 12",
        ],
        *["(i >> 1) / (j | 1)", "(i >> 1) % (j | 1)", "a * 8 + b", "(a >> 27) + b", "(i >> 5) + b", "b - a * 16"],
        *["i < j ? i : j", "a > b ? a : b", "abs(i | 1)", "i < j && b >= c", "a <= b || i == 5", "(i > j) != (a > c)"],
        *["(short)a * (signed char)b", "(unsigned short)(a + b) / (unsigned char)(c | 1)", "(i << 9) >> 9"],
        ("max(i, max(j, (int)c))", "std::max({i, j, (int)c})"),
        ("min(a + b, c)", "std::min(a + b, c)"),
        ("__umulhi(a, b) + c", "u32((u64)a * b >> 32) + c"),
        ("__mulhi(i, j)", "int((i64)i * j >> 32)"),
        ("__usad(a, b, c)", "(a > b ? a - b : b - a) + c"),
        ("__dp4a(a, b, c)", "c + dot<unsigned char>(a, b)"),
        ("(u32)__dp4a(i, j, (int)c)", "c + dot<signed char>(a, b)"),
    ],
    "64-bit integers": [
        *["A + B + C", "A - B", "0 - A", "A - B - C", "A * B + C", "(i64)i * j + C", "(u64)a * b", "A * 24 + 5"],
        *["A / (B | 1)", "A % (b | 1)", "(I >> 1) / (J | 1)", "I / 1000", "A * 8 + B", "A + i * 4ll", "A - a"],
        *[
            "I < J",
            "A >= B",
            "A == C",
            "I < J ? I : J",
            "A > B ? A : B",
            "a & 1 ? A : 0x123456789abull",
            "llabs(I | 1)",
        ],
        ("__umul64hi(A, B)", "u64((unsigned __int128)A * B >> 64)"),
        ("__mul64hi(I, J)", "i64((__int128)I * J >> 64)"),
    ],
    "bits": [
        *["(a & b) ^ ~c", "(a | 0xf0) & ~b", "a << (b & 31)", "a >> (b & 31)", "i >> (b & 31)", "(a & 64) ? b : c"],
        *["A << (b & 63)", "A >> (b & 63)", "I >> (b & 63)", "(A ^ B) & C", "a << 5 | a >> 27", "(1u << (b & 31)) - 1"],
        *["a & ((1u << (b & 31)) - 1)", "(a & 1 ? b : 1) + (a & 2 ? c : 2) * (a & 4 ? b : 3) + (a & 8 ? c : 9)"],
        ("__popc(a) + __popcll(B)", "__builtin_popcount(a) + __builtin_popcountll(B)"),
        ("__clz(a)", "a ? __builtin_clz(a) : 32"),
        ("__ffsll(A)", "__builtin_ffsll(A)"),
        ("__brev(a)", "reversed(a)"),
        ("__funnelshift_l(a, b, c)", "u32(((u64)b << 32 | a) << (c & 31) >> 32)"),
        ("__funnelshift_rc(a, b, c & 63)", "u32(((u64)b << 32 | a) >> std::min(c & 63, 32u))"),
        ("__byte_perm(a, b, c & 7 | 0x5140) & 255", "u32(((u64)b << 32 | a) >> 8 * (c & 7)) & 255"),
    ],
    "packed integers": [
        *[
            "(short)a < (short)b ? (short)a : (short)b",
            "(unsigned short)a > (unsigned short)c ? (unsigned short)a : (unsigned short)c",
        ],
        ("__vadd2(a, b)", "(a + b & 0xffff) | (a >> 16) + (b >> 16) << 16"),
        ("__vmaxs2(a, b) >> 16", "std::max(i >> 16, j >> 16) & 0xffff"),
        ("__vabsdiffu4(a, b) >> 24", "abs(int(a >> 24) - int(b >> 24))"),
        ("__vsadu4(a << 16, b << 16)", "abs((i & 255) - (j & 255)) + abs((i >> 8 & 255) - (j >> 8 & 255))"),
        ("__dp2a_hi(a, b, c)", "c + (a & 0xffff) * (b >> 16 & 255) + (a >> 16) * (b >> 24)"),
    ],
    "floats": [
        *["x + y", "x - 2.5f", "x * y", "x * y * 4", "fmaf(x, -y, z)", "x / y", "1 / x", "sqrtf(x)", "-fabsf(x)"],
        *[
            "fminf(x, 3)",
            "fmaxf(fmaxf(x, 1), y)",
            "x < y",
            "!(x >= y)",
            "x != y ? z : 1",
            "x > y ? 1.0f : 0.0f",
            "x != x",
        ],
        *["floorf(x)", "ceilf(x)", "truncf(x)", "rintf(x)", "roundf(x)", "fmodf(x, y)", "copysignf(x, b & 1 ? -1 : 1)"],
        ("__saturatef(x + y)", "x + y > 0 ? fminf(x + y, 1) : 0"),
        ("__fadd_rd(x, y)", "ROUNDED(FE_DOWNWARD, x + y)"),
        ("__fmul_ru(x, y)", "ROUNDED(FE_UPWARD, x * y)"),
        ("__fmaf_rz(x, y, z)", "ROUNDED(FE_TOWARDZERO, fmaf(x, y, z))"),
    ],
    "doubles": [
        *["X + Y", "X - 0.1", "X * Y", "fma(X, Y, -Z)", "X / Y", "1 / X", "sqrt(X)", "fabs(X) + 2", "fmin(X, 3.0)"],
        *["fmax(fmax(X, 1.0), Y)", "X < Y", "!(X <= Y) && a > b", "floor(X)", "rint(X)", "X > 0 ? Y : Z"],
        ("__dadd_ru(X, Y)", "ROUNDED(FE_UPWARD, X + Y)"),
        ("__fma_rd(X, Y, Z)", "ROUNDED(FE_DOWNWARD, fma(X, Y, Z))"),
    ],
    "conversions": [
        *["(float)i", "(float)a", "(float)I", "(float)A", "(double)i", "(double)a", "(double)I", "(double)A"],
        *["(float)(short)a", "(float)(unsigned char)(a >> 8)", "(float)(short)(a >> 16)", "(float)X", "(double)x"],
        *["(int)(u * -1e6f)", "(u32)(u * 1e9f)", "(i64)(U * -1e15)", "(u64)(u * 1e15f)", "(short)(u * 999)"],
        ("__float2int_rd(x)", "x != x ? 0 : (int)fmax(fmin(floor(x), 2147483647.), -2147483648.)"),
        ("__float2uint_rn(x)", "x != x ? 0 : (u32)fmax(fmin(rint(x), 4294967295.), 0.)"),
        ("__int2float_rz(i)", "ROUNDED(FE_TOWARDZERO, (float)i)"),
        ("__double2float_ru(X)", "ROUNDED(FE_UPWARD, (float)X)"),
    ],
    # The toolkit's headers give the host its own arithmetic for these types.
    "halves": [
        *["(float)H(x)", "(float)(H(x) + H(y))", "(float)(H(x) * H(y))", "H(x) < H(y)", "(float)H(X)", "(float)H(i)"],
        *["(float)__hmax(H(x), H(2))", "(float)__float2half_rd(x)", "__half2int_rz(H(u * 999))", "(float)-H(x)"],
        *["__high2float(__hmul2(__floats2half2_rn(x, y), __floats2half2_rn(z, u)))", "(float)__habs(H(x))"],
        *["__low2float(__hsub2(__floats2half2_rn(x, y), __floats2half2_rn(1.5f, 3)))"],
        *["__high2float(__hgt2(__floats2half2_rn(x, y), __floats2half2_rn(z, u)))"],
        *["(float)BF(x)", "(float)(BF(x) + BF(y))", "(float)(BF(u) * BF(y))", "BF(x) >= BF(y)"],
        ("(float)__hfma(H(u), H(3), H(0.25f))", "(float)H((double)(float)H(u) * 3 + 0.25)"),
    ],
}

# These may differ from the host's by so much, relative to the larger of the result and 1.
CLOSE = {
    "the special function unit": (
        1e-5,
        [
            *[(f"__{name}f(u * 3 + 0.1f)", f"{name}f(u * 3 + 0.1f)") for name in ("sin", "cos", "exp", "log")],
            ("__fdividef(u, 3 + u)", "u / (3 + u)"),
            ("rsqrtf(u + 0.1f)", "1 / sqrtf(u + 0.1f)"),
        ],
    ),
    "the float library": (
        1e-5,
        ["sinf(x)", "expf(x)", "logf(x)", "powf(u * 9, y)", "tanhf(x)", "atan2f(x, y)", "erff(x)"],
    ),
    "the double library": (1e-13, ["cos(X)", "exp(X)", "log(X)", "pow(U * 9, Y)", "cbrt(X)", "atan(X)"]),
}

OPERANDS = r"""
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <random>
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;
typedef __half H;
typedef __nv_bfloat16 BF;
enum { ROWS = 256, UNIFORM_ROWS = 48 };
struct Row { u64 whole[3]; double doubles[4]; float floats[4]; };
#define UNPACK(row, QUALIFIER) \
    QUALIFIER u64 A = row.whole[0], B = row.whole[1], C = row.whole[2]; QUALIFIER i64 I = A, J = B; \
    QUALIFIER u32 a = A, b = B, c = C; QUALIFIER int i = a, j = b; \
    QUALIFIER float x = row.floats[0], y = row.floats[1], z = row.floats[2], u = row.floats[3]; /* 0 <= u < 1 */ \
    QUALIFIER double X = row.doubles[0], Y = row.doubles[1], Z = row.doubles[2], U = row.doubles[3];
#define ROUNDED(mode, value) [&] { UNPACK(row, volatile) fesetround(mode); volatile auto r = value; fesetround(FE_TONEAREST); return r; }()
struct Result {
    u64 whole; double real;
    Result() = default;
    template <class T> __host__ __device__ Result(T value) : whole(value), real(0) {}
    __host__ __device__ Result(float value) : whole(0), real(value) {}
    __host__ __device__ Result(double value) : whole(0), real(value) {}
};
template <class T> u32 dot(u32 a, u32 b) { return a ? (T)a * (T)b + dot<T>(a >> 8, b >> 8) : 0; }
u32 reversed(u32 a) { u32 r = 0; for (int n = 0; n < 32; n++) r = r << 1 | a >> n & 1; return r; }

void fill(Row *rows) {
    const u64 wholes[] = {0, 1, ~0ull, 1ull << 31, 1ull << 63, ~0u, ~0ull >> 1, 1ull << 32, 5};
    const double reals[] = {0, -0.0, 1, -2.5, 0.5, INFINITY, -INFINITY, NAN, 1e-41, 3e38, 1e-310, 1e300, 65520, 3e-6, 1e9};
    std::mt19937_64 random;
    for (Row *row = rows; row < rows + ROWS; row++) {
        for (u64 &value : row->whole) value = random() % 3 ? (i64)random() >> random() % 4 * 16 : wholes[random() % 9];
        for (int n = 0; n < 3; n++)
            row->floats[n] = row->doubles[n] = random() % 3 ? ldexp((i64)random(), -66 + random() % 12) : reals[random() % 15];
        row->floats[3] = row->doubles[3] = random() % 99991 / 99991.0;
    }
}

bool agree(Result got, Result wanted, double tolerance) {
    if (got.whole != wanted.whole || std::isnan(got.real) != std::isnan(wanted.real)) return false;
    if (tolerance && std::isfinite(wanted.real)) return fabs(got.real - wanted.real) <= tolerance * fmax(fabs(wanted.real), 1);
    return std::isnan(got.real) || (got.real == wanted.real && std::signbit(got.real) == std::signbit(wanted.real));
}
"""

# Operands that come as parameters are the same for a whole warp, so the compiler uses the uniform datapath for them.
COMPARISON = r"""
__global__ void each_thread(const Row *rows, Result (*out)[CASES]) { int t = blockIdx.x * 64 + threadIdx.x; on_device(rows[t], out[t]); }
__global__ void uniform(Row row, Result *out) { on_device(row, out); }
int main() {
    Row *rows;
    Result (*out)[CASES], wanted[CASES];
    cudaMallocManaged(&rows, ROWS * sizeof *rows), cudaMallocManaged(&out, (ROWS + UNIFORM_ROWS) * sizeof *out);
    fill(rows);
    each_thread<<<ROWS / 64, 64>>>(rows, out);
    cudaDeviceSynchronize();
    for (int n = 0; n < UNIFORM_ROWS; n++) uniform<<<1, 1>>>(rows[n], out[ROWS + n]), cudaDeviceSynchronize();
    if (cudaGetLastError()) return 1;
    int right[CASES] = {};
    for (int n = 0; n < ROWS + UNIFORM_ROWS; n++) {
        on_host(rows[n % ROWS], wanted);
        for (int k = 0; k < CASES; k++)
            if (agree(out[n][k], wanted[k], tolerances[k])) right[k]++;
            else if (right[k] == n) fprintf(stderr, "case %d, row %d: %llx %a, not %llx %a\n", k, n, out[n][k].whole, out[n][k].real, wanted[k].whole, wanted[k].real);
    }
    for (int k = 0; k < CASES; k++) printf("%c%s", k ? ',' : '[', right[k] == ROWS + UNIFORM_ROWS ? "true" : "false");
    puts("]");
}
"""

EXPRESSIONS = [
    (tolerance, *((case, case) if isinstance(case, str) else case))
    for tolerance, cases in [*((0, cases) for cases in EXACT.values()), *CLOSE.values()]
    for case in cases
]


def expressions_source():
    def function(head, side):
        lines = "".join(f"out[{number}] = {case[side]};\n" for number, case in enumerate(EXPRESSIONS))
        return f"{head}(const Row &row, Result *out) {{ UNPACK(row, const)\n{lines}}}\n"

    tolerances = ", ".join(str(case[0]) for case in EXPRESSIONS)
    return (
        f"{OPERANDS}enum {{ CASES = {len(EXPRESSIONS)} }};\nconst double tolerances[] = {{{tolerances}}};\n"
        + function("__device__ __forceinline__ void on_device", 1)
        + function("void on_host", 2)
        + COMPARISON
    )


BLOCK, THREADS, PRIME = 96, 192, 1009


def given(t):
    return t * t * 31 % PRIME


def warp(t):
    return range(t - t % 32, t - t % 32 + 32)


def block(t):
    return range(t - t % BLOCK, t - t % BLOCK + BLOCK)


def mask(lanes):
    return sum(1 << t % 32 for t in lanes)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


# The body of a function of thread `t` (`i` in its block) and `v`, which is `in[t]`; and what it must return.
KERNELS = {
    "indices": (
        "return blockIdx.x * 1000000 + gridDim.x * 100000 + blockDim.y * 10000 + threadIdx.z * 1000 + threadIdx.y * 100 + threadIdx.x;",
        lambda t: t // BLOCK * 1000000 + 230000 + t % BLOCK // 48 * 1000 + t % 48 // 16 * 100 + t % 16,
    ),
    "narrow and wide global accesses": (
        """((char *)scratch)[t] = v, ((short *)scratch)[256 + t] = -v, ((uint4 *)scratch)[64 + t] = {1, v, 3, v + 1};
        __syncthreads(); uint4 q = ((uint4 *)scratch)[64 + (t ^ 1)];
        return ((signed char *)scratch)[t ^ 1] + ((short *)scratch)[256 + (t ^ 1)] * 2 + q.y * q.w + __ldg(in + 3);""",
        lambda t: ((v := given(t ^ 1)) + 128) % 256 - 128 - 2 * v + v * (v + 1) + given(3),
    ),
    "accesses of 32 bytes": (
        """struct __align__(32) Eight { u64 a, b, c, d; } *all = (Eight *)scratch; all[t] = {v, 2, 3, v + 1};
        __syncthreads(); Eight e = all[t ^ 1]; return e.a + e.b * 2 + e.c * 3 + e.d * 4 + ((u64 *)scratch)[(t ^ 2) * 4];""",
        lambda t: 5 * given(t ^ 1) + 17 + given(t ^ 2),
    ),
    "asynchronous copies": (
        """__shared__ uint4 tile[96]; __pipeline_memcpy_async(tile + i, in + t / 4 * 4, 16, 4);
        __pipeline_commit(), __pipeline_wait_prior(0); return tile[i].x + tile[i].z + tile[i].w;""",
        lambda t: given(t - t % 4) + given(t - t % 4 + 2),
    ),
    "shared memory": (
        """__shared__ double wide[96]; __shared__ unsigned char narrow[96]; extern __shared__ int4 dynamic[];
        wide[i] = v, narrow[i] = i, dynamic[i] = {1, 2, 3, (int)v}; __syncthreads();
        return wide[95 - i] + narrow[i ^ 5] + dynamic[i ^ 1].w * dynamic[7].y;""",
        lambda t: given(block(t)[95 - t % BLOCK]) + (t % BLOCK ^ 5) + 2 * given(t ^ 1),
    ),
    "local memory": (
        """u32 words[40]; char bytes[40]; for (int j = 0; j < 40; j++) words[j] = v * j, bytes[j] = j - 9;
        words[v % 40] += 5; return words[t % 40] + bytes[v % 40];""",
        lambda t: given(t) * (t % 40) + 5 * (given(t) % 40 == t % 40) + given(t) % 40 - 9,
    ),
    "constants and variables": (
        "return squares[v % 6] + squares[in[1] % 6] + letters[t % 3] + *pointer + elsewhere[t & 1] + managed;",
        lambda t: (given(t) % 6) ** 2 + (given(1) % 6) ** 2 + 97 + t % 3 + 20 + (10, 20)[t & 1] + 7,
    ),
    "generic addresses": (
        """__shared__ u32 tile[96]; u32 own[2] = {v, v + 1}; tile[i] = 2 * v;
        const u32 *places[] = {own + (t >> 2 & 1), tile + i, in + t, squares + 3}, *p = places[t % 4];
        add_to(own, 3), add_to(tile + i, 4); return read(p) + 10000 * __isShared(p) + 20000 * __isLocal(p);""",
        lambda t: [given(t) + (1 if t & 4 else 3) + 20000, 2 * given(t) + 10004, given(t), 9][t % 4],
    ),
    "divergent loops": (
        "u32 steps = 0; for (v++; v != 1; steps++) { if (steps == 50) break; v = v & 1 ? 3 * v + 1 : v / 2; } return steps + __shfl_xor_sync(~0u, steps, 1);",
        lambda t: min(collatz(given(t) + 1), 50) + min(collatz(given(t ^ 1) + 1), 50),
    ),
    "a jump table": (
        "switch (v % 12) {" + "".join(f"case {n}: return read(in + {n}) * {n + 2};" for n in range(11)) + "} return 1;",
        lambda t: given(n) * (n + 2) if (n := given(t) % 12) < 11 else 1,
    ),
    "recursion": ("return fibonacci(v % 9) + __popc(__ballot_sync(~0u, 1));", lambda t: fibonacci(given(t) % 9) + 32),
    "indirect calls": (
        "return callees[t % 3](v % 7) + callees[in[1] % 3](4);",
        lambda t: (
            (callees := [fibonacci, lambda n: 2 * n, lambda n: n + 10])[t % 3](given(t) % 7) + callees[given(1) % 3](4)
        ),
    ),
    "virtual calls": (
        "Shape plain; Square square; Shape *shapes[] = {&plain, &square}; return shapes[v & 1]->area(v);",
        lambda t: given(t) ** (1 + given(t) % 2),
    ),
    "barriers that count": (
        "return __syncthreads_count(v & 1) + 100 * !!__syncthreads_or(t == 100) + 1000 * !!__syncthreads_and(t != 100);",
        lambda t: sum(given(n) & 1 for n in block(t)) + (100 if t >= BLOCK else 1000),
    ),
    "named barriers": (
        """__shared__ volatile u32 passed[32];
        if (i >= 64) { passed[i - 64] = fibonacci(5) + v; asm volatile("bar.arrive 2, 64;" ::: "memory"); }
        if (i >= 32) return 0;
        asm volatile("bar.sync %0, %1;" :: "r"(in[0] + 2), "r"(in[0] + 64) : "memory"); return passed[i];""",
        lambda t: 5 + given(t + 64) if t % BLOCK < 32 else 0,
    ),
    "shuffles": (
        "return __shfl_sync(~0u, v, v, 16) + 3 * __shfl_up_sync(~0u, v, 3, 8) + 5 * __shfl_down_sync(~0u, v, 5) + 7 * __shfl_xor_sync(~0u, v, 9);",
        lambda t: (
            given(t - t % 16 + given(t) % 16)
            + 3 * given(t - 3 * (t % 8 >= 3))
            + 5 * given(t + 5 * (t % 32 < 27))
            + 7 * given(t ^ 9)
        ),
    ),
    "shuffles in two branches": (
        "if (t & 1) return 2 * __shfl_xor_sync(~0u, v, 1); return read(in) + __shfl_xor_sync(~0u, v + 9, 1);",
        lambda t: 2 * (given(t ^ 1) + 9) if t & 1 else given(t ^ 1),
    ),
    "votes": (
        "return __ballot_sync(~0u, v & 1) + __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t != 70) + __match_any_sync(~0u, v % 3);",
        lambda t: (
            mask(n for n in warp(t) if given(n) & 1)
            + (40 in warp(t))
            + 2 * (70 not in warp(t))
            + mask(n for n in warp(t) if given(n) % 3 == given(t) % 3)
        ),
    ),
    "reductions of a warp": (
        "u32 m = __ballot_sync(~0u, t % 3); return t % 3 ? __reduce_add_sync(m, v) + __reduce_min_sync(m, (int)v - 500) + __reduce_or_sync(m, v) : 0;",
        lambda t: (
            t % 3
            and sum(values := [given(n) for n in warp(t) if n % 3])
            + min(values)
            - 500
            + mask({bit for value in values for bit in range(10) if value >> bit & 1})
        ),
    ),
    "global atomics": (
        """u32 *s = scratch + blockIdx.x * 16; atomicAdd(s, v), atomicMax((int *)s + 1, v - 500), atomicInc(s + 2, 9), atomicOr(s + 3, 1 << i % 7);
        atomicAdd((float *)s + 4, v), atomicAdd((double *)s + 3, v), atomicAdd((u64 *)s + 4, (u64)v << 30), atomicCAS(s + 10, 0, 77);
        atomicAdd(s + 12, atomicAdd(s + 11, 1)), atomicAdd(s + 14, atomicExch(s + 13, 2)); __threadfence(); __syncthreads();
        return s[0] + s[1] + s[2] + s[3] + (u32)((float *)s)[4] + (u32)((double *)s)[3] + (((u64 *)s)[4] >> 30) + s[10] + s[12] + s[14];""",
        lambda t: 4 * sum(map(given, block(t))) + max(map(given, block(t))) - 500 + 6 + 127 + 77 + 95 * 48 + 190,
    ),
    "shared atomics": (
        """__shared__ u32 s[4]; __shared__ float f; __shared__ u64 w; if (i < 4) s[i] = 5000, f = 0, w = 0; __syncthreads();
        atomicAdd(s + (i & 1), v), atomicMin(s + 2, v), atomicAdd(s + 3, 1), atomicAdd(&f, v), atomicAdd(&w, v); __syncthreads();
        return s[0] + s[1] + s[2] + s[3] + (u32)f + w;""",
        lambda t: 15096 + 3 * sum(map(given, block(t))) + min(map(given, block(t))),
    ),
    "a lock that threads of one warp wait for": (
        """volatile u32 *s = scratch + blockIdx.x * 2; while (atomicCAS((u32 *)s, 0, 1)) continue;
        s[1] = s[1] + v; __threadfence(); atomicExch((u32 *)s, 0); __syncthreads(); return s[1];""",
        lambda t: sum(map(given, block(t))),
    ),
    "blocks that wait for each other": (
        "scratch[t] = v; cooperative_groups::this_grid().sync(); return scratch[191 - t];",
        lambda t: given(THREADS - 1 - t),
    ),
}

DECLARATIONS = r"""
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#include <cstdio>
typedef unsigned u32;
typedef unsigned long long u64;
__constant__ u32 squares[] = {0, 1, 4, 9, 16, 25};
__constant__ char letters[] = "abc";
__device__ u32 elsewhere[] = {10, 20}, *pointer = elsewhere + 1;
__managed__ u32 managed = 7;
#define read read_word
__device__ __noinline__ u32 read(const u32 *p) { return *p; }
__device__ __noinline__ void add_to(u32 *p, u32 more) { *p += more; }
__device__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static __device__ u32 twice(u32 n) { return 2 * n; }
__device__ u32 ten_more(u32 n) { return n + elsewhere[0]; }
__device__ u32 (*callees[])(u32) = {fibonacci, twice, ten_more};
struct Shape { __device__ virtual u32 area(u32 n) { return n; } };
struct Square : Shape { __device__ u32 area(u32 n) override { return n * n; } };
template <u32 (*body)(const u32 *, u32 *, int, int, u32)> __global__ void run(u32 *out, const u32 *in, u32 *scratch) {
    int i = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, t = blockIdx.x * 96 + i;
    out[t] = body(in, scratch, t, i, in[t]);
}
"""

LAUNCHES = r"""
int main() {
    u32 host[192], *out, *in, *scratch;
    void *arguments[] = {&out, &in, &scratch};
    for (int t = 0; t < 192; t++) host[t] = t * t * 31 % 1009;
    cudaDeviceSetLimit(cudaLimitStackSize, 4096);
    cudaMalloc(&out, sizeof host), cudaMalloc(&in, sizeof host), cudaMalloc(&scratch, 8192);
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    for (void *&kernel : kernels) {
        cudaMemset(scratch, 0, 8192), cudaMemset(out, 0xee, sizeof host);
        cudaLaunchCooperativeKernel(kernel, 2, dim3(16, 3, 2), arguments, 96 * 16);
        cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
        if (cudaError_t error = cudaGetLastError()) return fprintf(stderr, "kernel %ld: error %d\n", &kernel - kernels, error);
        for (int t = 0; t < 192; t++) printf("%s%u", t ? "," : &kernel == kernels ? "[[" : "],[", host[t]);
    }
    puts("]]");
}
"""


def kernels_source():
    bodies = "".join(
        f"__device__ __forceinline__ u32 body{number}(const u32 *in, u32 *scratch, int t, int i, u32 v) {{ {body} }}\n"
        for number, (body, _) in enumerate(KERNELS.values())
    )
    table = ", ".join(f"(void *)run<body{number}>" for number in range(len(KERNELS)))
    return f"{DECLARATIONS}{bodies}void *kernels[] = {{{table}}};\n{LAUNCHES}"


COPIES = r"""
#include <cstdio>
#include <cstring>
enum { SIZE = 16384, PITCH = 256 };
unsigned char wanted[SIZE], got[SIZE], *device;
void check(char separator) { printf("%c%s", separator, !cudaMemcpy(got, device, SIZE, cudaMemcpyDefault) && !memcmp(got, wanted, SIZE) ? "true" : "false"); }
int main() {
    for (int n = 0; n < SIZE; n++) wanted[n] = n * n / 7;
    cudaMalloc(&device, SIZE), cudaMemcpy(device, wanted, SIZE, cudaMemcpyDefault), check('[');
    for (int size : {1, 33, 64, 4096})
        for (int skew : {0, 1, 4}) {
            cudaMemcpy(device + 8192, device + skew, size, cudaMemcpyDefault), memcpy(wanted + 8192, wanted + skew, size), check(',');
            cudaMemset(device + 8192 + skew, size + 1, size), memset(wanted + 8192 + skew, size + 1, size), check(',');
        }
    for (int width : {17, 128}) {
        cudaMemcpy2D(device + 8192, PITCH, device, 2 * PITCH, width, 5, cudaMemcpyDefault);
        cudaMemset2D(device, PITCH, width, width, 3);
        for (int row = 0; row < 5; row++) memcpy(wanted + 8192 + row * PITCH, wanted + row * 2 * PITCH, width);
        for (int row = 0; row < 3; row++) memset(wanted + row * PITCH, width, width);
        check(',');
    }
    puts("]");
}
"""


def run(gpu, source, *flags):
    """Loaded eagerly, a program's code is disassembled in one piece."""
    program = nvcc(source, f"-arch={gpu.arch}", "-w", "-Xcompiler=-ffp-contract=off", *flags, output="app")
    return gpu.run(program, shim=False, CUDA_MODULE_LOADING="EAGER")


@pytest.mark.parametrize("flags", [[], ["-G"]], ids=["optimised", "-G"])
def test_expressions(gpu, flags):
    right = run(gpu, expressions_source(), *flags)
    assert not [case[1] for case, agrees in zip(EXPRESSIONS, right, strict=True) if not agrees], gpu.log


@pytest.mark.parametrize("flags", [[], ["-rdc=true"], ["-G"]], ids=["optimised", "-rdc", "-G"])
def test_kernels(gpu, flags):
    results = dict(zip(KERNELS, run(gpu, kernels_source(), *flags), strict=True))
    wanted = {name: [result(t) % 2**32 for t in range(THREADS)] for name, (_, result) in KERNELS.items()}
    assert {name: values for name, values in results.items() if values != wanted[name]} == {}


def test_the_drivers_copies_and_fills(gpu):
    assert set(run(gpu, COPIES)) == {True}


SMALL_COPY_FROM_PINNED_MEMORY = """
    pinned, back = get("cuMemAllocHost_v2", c_size_t(64)), ctypes.create_string_buffer(20)
    ctypes.memmove(pinned, bytes(range(64)), 64)
    call("cuMemcpyHtoDAsync_v2", memory, c_void_p(pinned.value + 8), c_size_t(20), None)
    call("cuMemcpyDtoH_v2", back, memory, c_size_t(20))
    answer = list(back.raw)
"""


def test_a_small_copy_from_pinned_memory(gpu):
    assert gpu.run(*snippet(SMALL_COPY_FROM_PINNED_MEMORY), shim=False) == list(range(8, 28))


WIDE_SHARED_ATOMICS = """
    __shared__ double sum;
    sum = 0;
    __syncthreads();
    atomicAdd(&sum, (double)i);
    __syncthreads();
    out[i] = sum;"""


def test_wide_atomics_in_shared_memory(gpu):
    assert set(gpu.scenario("once", cubin(kernel(WIDE_SHARED_ATOMICS), gpu.arch), shim=False)) == {sum(range(128))}


PREFETCH = """
    managed = get("cuMemAllocManaged", c_size_t(4096), 1)
    c_int.from_address(managed.value).value = 7
    call("cuMemPrefetchAsync", managed, c_size_t(4096), 0, None)
    call("cuMemcpyDtoH_v2", byref(back := c_int()), managed, c_size_t(4))
    answer = back.value
"""


def test_a_prefetch_ends(gpu):
    assert gpu.run(*snippet(PREFETCH), shim=False) == 7


def test_the_upper_half_of_a_constant_bank(gpu):
    source = """
        __constant__ struct { float before[12000], last; } far = {{}, 7};
        extern "C" __global__ void work(float *out, float *, int) { out[threadIdx.x] = far.last; }"""
    assert set(gpu.scenario("once", cubin(source, gpu.arch), shim=False)) == {7}

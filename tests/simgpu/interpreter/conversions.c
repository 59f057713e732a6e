/* Conversions. They go through the host's long double, which holds every integer and every float exactly. */
#include "interpreter.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

#define INTEGERS "U8 S8 U16 S16 U32 S32 U64 S64 "
#define REALS "F16 BF16 F32 F64 "

enum { HALF_SIGN = 0x8000, HALF_NAN = 0x7fff };

static const struct type {
    int width;
    bool is_signed;
    int fraction, bias; /* of a 16-bit float */
} types[] = {
    [MOD_U8] = {.width = 8},
    [MOD_S8] = {.width = 8, .is_signed = true},
    [MOD_U16] = {.width = 16},
    [MOD_S16] = {.width = 16, .is_signed = true},
    [MOD_U32] = {.width = 32},
    [MOD_S32] = {.width = 32, .is_signed = true},
    [MOD_U64] = {.width = 64},
    [MOD_S64] = {.width = 64, .is_signed = true},
    [MOD_F16] = {.width = 16, .fraction = 10, .bias = 15},
    [MOD_BF16] = {.width = 16, .fraction = 7, .bias = 127},
    [MOD_F32] = {.width = 32},
    [MOD_F64] = {.width = 64},
};

static double half_value(u16 bits, const struct type *type)
{
    const int one = 1 << type->fraction, exponent = (bits & ~HALF_SIGN) / one, fraction = bits % one;
    double size;

    if (exponent > 2 * type->bias)
        size = fraction ? NAN : INFINITY;
    else if (exponent)
        size = ldexp(one + fraction, exponent - type->bias - type->fraction);
    else
        size = ldexp(fraction, 1 - type->bias - type->fraction);

    return bits & HALF_SIGN ? -size : size;
}

/* Counts in units of the last place. A carry out of the fraction then raises the exponent by itself. */
static u64 half_bits(long double value, const struct type *type)
{
    const s64 infinity = (s64)(2 * type->bias + 1) << type->fraction, sign = signbit(value) ? HALF_SIGN : 0;

    if (!isfinite(value) || value == 0)
        return (u64)(isnan(value) ? HALF_NAN : sign | (value == 0 ? 0 : infinity));

    const int exponent = ilogbl(value) > 1 - type->bias ? ilogbl(value) : 1 - type->bias;
    const s64 size =
        llabs(llrintl(ldexpl(value, type->fraction - exponent))) + ((s64)(exponent + type->bias - 1) << type->fraction);
    const bool overflows = fegetround() == FE_TONEAREST || fegetround() == (sign ? FE_DOWNWARD : FE_UPWARD);
    return (u64)(sign | (size < infinity ? size : infinity - !overflows));
}

double real_of(u64 bits, enum modifier type)
{
    const union {
        u64 bits;
        float single;
        double twice;
    } as = {bits};

    return type == MOD_F64 ? as.twice : type == MOD_F32 ? as.single : half_value((u16)bits, &types[type]);
}

u64 bits_of(long double value, enum modifier type)
{
    union {
        u64 bits;
        float single;
        double twice;
    } as = {0};

    if (type == MOD_F64)
        as.twice = (double)value;
    else if (type == MOD_F32 && !isnan(value))
        as.single = (float)value;
    else
        as.bits = type == MOD_F32 ? INT32_MAX : half_bits(value, &types[type]);
    return as.bits;
}

/* nvdisasm leaves out the usual types: F32 for a float, and S32 for an integer. */
static enum modifier type_of(const struct thread *t, bool real)
{
    for (int i = 0; i < t->now->type_count; i++)
        if ((t->now->types[i] >= MOD_F16) == real)
            return t->now->types[i];
    return real ? MOD_F32 : MOD_S32;
}

static u64 source(const struct thread *t, int n, enum modifier type)
{
    return types[type].width == 64 ? raw64(t, n) : raw(t, n) >> operand(t, n)->shifts[0];
}

static long double flushed(const struct thread *t, long double value, enum modifier type)
{
    return HAS(t, FTZ) && type == MOD_F32 && fabsl(value) < FLT_MIN ? copysignl(0, value) : value;
}

static long double get_real(const struct thread *t, int n, enum modifier type)
{
    return flushed(t, signed_real(operand(t, n), real_of(source(t, n, type), type)), type);
}

static long double get_integer(const struct thread *t, int n, enum modifier type)
{
    const int spare = 64 - types[type].width;
    const u64 top = source(t, n, type) << spare;

    return types[type].is_signed ? (long double)((s64)top >> spare) : (long double)(top >> spare);
}

static u64 saturated(long double value, enum modifier type)
{
    const long double end = ldexpl(1, types[type].width - types[type].is_signed);

    value = fminl(fmaxl(value, types[type].is_signed ? -end : 0), end - 1);
    return value < 0 ? (u64)(s64)value : (u64)value;
}

static void put_as(struct thread *t, u64 bits, enum modifier type)
{
    (types[type].width == 64 ? put64 : put)(t, 0, bits);
}

static void integer_to_real(struct thread *t)
{
    const long double value = get_integer(t, 1, type_of(t, false));

    put_as(t, value == 0 ? 0 : bits_of(value, type_of(t, true)), type_of(t, true));
}

/* A NaN gives the top bit, or zero with .NTZ. */
static void real_to_integer(struct thread *t)
{
    const enum modifier to = type_of(t, false);
    const long double value = get_real(t, 1, type_of(t, true));

    if (isnan(value))
        put_as(t, HAS(t, NTZ) ? 0 : 1ull << (types[to].width - 1), to);
    else
        put_as(t, saturated(rintl(value), to), to);
}

static void real_to_real(struct thread *t)
{
    const enum modifier to = t->now->types[0];

    if (t->now->type_count != 2)
        unsupported(t, "a conversion without two types");
    put_as(t, bits_of(flushed(t, get_real(t, 1, t->now->types[1]), to), to), to);
}

static void round_to_whole(struct thread *t)
{
    const enum modifier type = type_of(t, true);

    put_as(t, bits_of(rintl(get_real(t, 1, type)), type), type);
}

static void narrow_integer(struct thread *t)
{
    put(t, 0, saturated((s32)get(t, 1), t->now->types[0]) & ((1ull << types[t->now->types[0]].width) - 1));
}

static void pack_halves(struct thread *t)
{
    const enum modifier to = t->now->types[0];

    put(t, 0,
        bits_of(limited(t, (double)get_real(t, 1, MOD_F32)), to) << 16 |
            bits_of(limited(t, (double)get_real(t, 2, MOD_F32)), to));
}

const struct opcode conversion_opcodes[] = {
    {"I2F I2FP", "vh", INTEGERS REALS ROUNDINGS, .run = integer_to_real},
    {"F2I", "vh", INTEGERS REALS "FTZ NTZ FLOOR CEIL TRUNC", .run = real_to_integer},
    {"F2F", "vh", REALS "FTZ " ROUNDINGS, .run = real_to_real},
    {"FRND", "vh", REALS "FTZ FLOOR CEIL TRUNC", .run = round_to_whole},
    {"I2I", "vv", "U8 S8 U16 S16 S32 SAT", .run = narrow_integer},
    {"F2FP", "vvv", "F16 BF16 F32 PACK_AB RELU RZ", .run = pack_halves},
    {0},
};

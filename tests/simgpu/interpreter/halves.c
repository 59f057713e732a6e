/* Arithmetic on pairs of 16-bit floats. It is done in doubles, and then rounded. */
#include "interpreter.h"

#include <math.h>

#define FORMATS "BF16_V2 FTZ "

static enum modifier format(const struct thread *t)
{
    return HAS(t, BF16_V2) ? MOD_BF16 : MOD_F16;
}

static double flushed(const struct thread *t, double value)
{
    return HAS(t, FTZ) && fabs(value) < (format(t) == MOD_F16 ? 0x1p-14 : 0x1p-126) ? copysign(0, value) : value;
}

static double get_half(const struct thread *t, int n, int half)
{
    const struct operand *o = operand(t, n);

    return signed_real(
        o, flushed(t, o->is_float ? real_of(raw(t, n), MOD_F32) : real_of(raw(t, n) >> o->shifts[half], format(t))));
}

/* With .F32 the result is one float. */
static void put_both(struct thread *t, double (*result)(const struct thread *t, int half))
{
    u64 pair = 0;

    for (int half = 0; half < (HAS(t, F32) ? 1 : 2); half++)
        pair |= bits_of(flushed(t, limited(t, result(t, half))), HAS(t, F32) ? MOD_F32 : format(t)) << 16 * half;
    put(t, 0, pair);
}

static double sum(const struct thread *t, int half)
{
    return get_half(t, 1, half) + get_half(t, 2, half);
}

static double product(const struct thread *t, int half)
{
    return get_half(t, 1, half) * get_half(t, 2, half);
}

static double product_and_sum(const struct thread *t, int half)
{
    return product(t, half) + get_half(t, 3, half);
}

static double least_or_most(const struct thread *t, int half)
{
    return extreme(t, get_half(t, 1, half), get_half(t, 2, half), test(t, 3));
}

static double comparison(const struct thread *t, int half)
{
    return joined(t, compare(t, get_half(t, 1, half), get_half(t, 2, half)), 3);
}

static void add(struct thread *t)
{
    put_both(t, sum);
}

static void multiply(struct thread *t)
{
    put_both(t, product);
}

static void multiply_add(struct thread *t)
{
    put_both(t, product_and_sum);
}

static void min_max(struct thread *t)
{
    put_both(t, least_or_most);
}

/* .BF gives ones as floats, and otherwise they are masks. */
static void compare_to_pair(struct thread *t)
{
    if (HAS(t, BF))
        put_both(t, comparison);
    else
        put(t, 0, (comparison(t, 0) != 0 ? 0xffffu : 0) | (comparison(t, 1) != 0 ? 0xffff0000 : 0));
}

static void compare_to_predicates(struct thread *t)
{
    const bool low = compare(t, get_half(t, 2, 0), get_half(t, 3, 0)),
               high = compare(t, get_half(t, 2, 1), get_half(t, 3, 1));
    const bool first = joined(t, HAS(t, H_AND) ? low && high : low, 4);
    const bool second = joined(t, HAS(t, H_AND) ? !(low && high) : high, 4);

    set(t, 0, first);
    set(t, 1, second);
}

const struct opcode half_opcodes[] = {
    {"HADD2", "vhh", FORMATS "SAT F32", .run = add},
    {"HMUL2", "vhh", FORMATS "SAT", .run = multiply},
    {"HFMA2", "vhhhT", FORMATS "SAT RELU MMA", .run = multiply_add},
    {"HMNMX2", "vhhp", FORMATS "NAN", .run = min_max},
    {"HSET2", "vhhp", FORMATS "BF " COMPARISONS, .run = compare_to_pair},
    {"HSETP2", "pphhp", FORMATS "H_AND " COMPARISONS, .run = compare_to_predicates},
    {0},
};

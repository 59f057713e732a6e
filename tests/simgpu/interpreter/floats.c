/* Arithmetic on floats and doubles, by the host's, which has been set to the instruction's rounding. */
#include "interpreter.h"

#include <float.h>
#include <math.h>

#define SIGN_BIT 0x80000000u
#define CANONICAL_NAN 0x7fffffffu

static inline float flushed(float value)
{
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

static inline u32 signed_bits(const struct thread *t, int n)
{
    return (raw(t, n) & ~(operand(t, n)->absolute ? SIGN_BIT : 0)) ^ (operand(t, n)->negated ? SIGN_BIT : 0);
}

static inline float get_float(const struct thread *t, int n)
{
    const u32 bits = signed_bits(t, n);
    float value;

    memcpy(&value, &bits, sizeof value);
    return HAS(t, FTZ) ? flushed(value) : value;
}

static double get_double(const struct thread *t, int n)
{
    return signed_real(operand(t, n), real_of(raw64(t, n), MOD_F64));
}

double limited(const struct thread *t, double value)
{
    if (HAS(t, SAT))
        return value > 0 ? fmin(value, 1) : 0;
    return HAS(t, RELU) && value <= 0 ? 0 : value;
}

static inline void put_float(struct thread *t, float value)
{
    u32 bits;

    value = HAS(t, FTZ) ? flushed(value) : value;
    value = HAS(t, SAT) ? (float)limited(t, value) : value;
    memcpy(&bits, &value, sizeof bits);
    put(t, 0, isnan(value) ? CANONICAL_NAN : bits);
}

static void put_double(struct thread *t, double value)
{
    u64 bits;

    memcpy(&bits, &value, sizeof bits);
    put64(t, 0, bits);
}

bool compare(const struct thread *t, double a, double b)
{
    if (isunordered(a, b))
        return HAS(t, NAN) || HAS(t, LTU) || HAS(t, EQU) || HAS(t, LEU) || HAS(t, GTU) || HAS(t, NEU) || HAS(t, GEU);
    if (a == b)
        return HAS(t, EQ) || HAS(t, LE) || HAS(t, GE) || HAS(t, NUM) || HAS(t, EQU) || HAS(t, LEU) || HAS(t, GEU);
    if (a < b)
        return HAS(t, LT) || HAS(t, LE) || HAS(t, NE) || HAS(t, NUM) || HAS(t, LTU) || HAS(t, LEU) || HAS(t, NEU);
    return HAS(t, GT) || HAS(t, GE) || HAS(t, NE) || HAS(t, NUM) || HAS(t, GTU) || HAS(t, GEU) || HAS(t, NEU);
}

/* A number wins over a NaN, and negative zero is less than zero. */
static bool first_wins(double a, double b, bool least)
{
    if (isunordered(a, b))
        return !isnan(a);
    return (a == b ? signbit(a) != 0 : a < b) == least;
}

double extreme(const struct thread *t, double a, double b, bool least)
{
    return HAS(t, NAN) && isunordered(a, b) ? NAN : first_wins(a, b, least) ? a : b;
}

static void add(struct thread *t)
{
    put_float(t, get_float(t, 1) + get_float(t, 2));
}

/* A double holds the product exactly, so it is rounded once. */
static void multiply(struct thread *t)
{
    const double scale = HAS(t, M2)   ? 2
                         : HAS(t, M4) ? 4
                         : HAS(t, M8) ? 8
                         : HAS(t, D2) ? 0.5
                         : HAS(t, D4) ? 0.25
                         : HAS(t, D8) ? 0.125
                                      : 1;

    put_float(t, (float)(scale * get_float(t, 1) * get_float(t, 2)));
}

static void multiply_add(struct thread *t)
{
    put_float(t, fmaf(get_float(t, 1), get_float(t, 2), get_float(t, 3)));
}

static void min_max(struct thread *t)
{
    put_float(t, (float)extreme(t, get_float(t, 1), get_float(t, 2), test(t, 3)));
}

static void min_max_of_3(struct thread *t)
{
    put_float(t,
              (float)extreme(t, extreme(t, get_float(t, 1), get_float(t, 2), test(t, 4)), get_float(t, 3), test(t, 4)));
}

/* It also moves the halves of doubles, so a NaN must keep its bits. */
static void choose(struct thread *t)
{
    const int n = test(t, 3) ? 1 : 2;

    put(t, 0, signed_bits(t, n) & (HAS(t, FTZ) && get_float(t, n) == 0 ? SIGN_BIT : UINT32_MAX));
}

static void set_both(struct thread *t, bool first, bool second)
{
    first = joined(t, first, 4);
    second = joined(t, second, 4);
    set(t, 0, first);
    set(t, 1, second);
}

static void compare_floats(struct thread *t)
{
    const bool result = compare(t, get_float(t, 2), get_float(t, 3));

    set_both(t, result, !result);
}

static void compare_to_float(struct thread *t)
{
    put_float(t, joined(t, compare(t, get_float(t, 1), get_float(t, 2)), 3));
}

/* Whether a division needs its slow path. That is right for all operands, so this may say so more often than a GPU. */
static void check_division(struct thread *t)
{
    const float a = fabsf(get_float(t, 1)), b = fabsf(get_float(t, 2));

    set(t, 0, !(a > 0x1p-50f && a < 0x1p50f && b > 0x1p-50f && b < 0x1p50f));
}

static double special_function(const struct thread *t, double x)
{
    if (HAS(t, SIN) || HAS(t, COS)) /* of whole turns */
        return (HAS(t, SIN) ? sin : cos)(2 * M_PI * remainder(x, 1));
    if (HAS(t, EX2))
        return exp2(x);
    if (HAS(t, LG2))
        return log2(x);
    if (HAS(t, TANH))
        return tanh(x);
    if (HAS(t, RCP) || HAS(t, RCP64H))
        return 1 / x;
    return HAS(t, SQRT) ? sqrt(x) : 1 / sqrt(x);
}

/* Rounded to the nearest, where a GPU may be a few units off. The 64H forms work on a double's high word. */
static void approximate(struct thread *t)
{
    if (HAS(t, RCP64H) || HAS(t, RSQ64H)) {
        const double x = real_of((u64)signed_bits(t, 1) << 32, MOD_F64);
        const double result = special_function(t, fabs(x) < DBL_MIN ? copysign(0, x) : x);

        put(t, 0, bits_of(fabs(result) < DBL_MIN ? copysign(0, result) : result, MOD_F64) >> 32);
    } else if (HAS(t, F16) || HAS(t, BF16)) {
        const enum modifier type = t->now->types[0];
        const double x = signed_real(operand(t, 1), real_of(raw(t, 1) >> operand(t, 1)->shifts[0], type));

        put(t, 0, bits_of(special_function(t, x), type));
    } else {
        put_float(t, flushed((float)special_function(t, flushed(get_float(t, 1)))));
    }
}

static void add_doubles(struct thread *t)
{
    put_double(t, get_double(t, 1) + get_double(t, 2));
}

static void multiply_doubles(struct thread *t)
{
    put_double(t, get_double(t, 1) * get_double(t, 2));
}

static void multiply_add_doubles(struct thread *t)
{
    put_double(t, fma(get_double(t, 1), get_double(t, 2), get_double(t, 3)));
}

/* .MIN and .MAX say whether to take the first operand, and whether both are NaN. */
static void compare_doubles(struct thread *t)
{
    const double a = get_double(t, 2), b = get_double(t, 3);

    if (HAS(t, MIN) || HAS(t, MAX))
        set_both(t, first_wins(a, b, HAS(t, MIN)), isnan(a) && isnan(b));
    else
        set_both(t, compare(t, a, b), !compare(t, a, b));
}

const struct opcode float_opcodes[] = {
    {"FADD", "vvv", "FTZ SAT " ROUNDINGS, .run = add},
    {"FMUL", "vvv", "FTZ SAT M2 M4 M8 D2 D4 D8 " ROUNDINGS, .run = multiply},
    {"FFMA", "vvvv", "FTZ SAT " ROUNDINGS, .run = multiply_add},
    {"FMNMX", "vvvp", "FTZ NAN", .run = min_max},
    {"FMNMX3", "vvvvp", "FTZ NAN", .run = min_max_of_3},
    {"FSEL", "vvvp", "FTZ", .run = choose},
    {"FSETP", "ppvvp", "FTZ " COMPARISONS, .run = compare_floats},
    {"FSET", "vvvp", "BF FTZ " COMPARISONS, .run = compare_to_float},
    {"FCHK", "pvv", "", .run = check_division},
    {"MUFU", "vh", "RCP RSQ SQRT SIN COS EX2 LG2 TANH RCP64H RSQ64H F16 BF16", .run = approximate},
    {"DADD", "vvv", ROUNDINGS, .run = add_doubles},
    {"DMUL", "vvv", ROUNDINGS, .run = multiply_doubles},
    {"DFMA", "vvvv", ROUNDINGS, .run = multiply_add_doubles},
    {"DSETP", "ppvvp", "MIN MAX " COMPARISONS, .run = compare_doubles},
    {0},
};

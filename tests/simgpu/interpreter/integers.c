/* Integer arithmetic, comparisons and moves. */
#include "interpreter.h"

static bool is_wide(const struct thread *t)
{
    return HAS(t, 64) || HAS(t, U64) || HAS(t, S64);
}

/* An operand as the number that the instruction's type makes of it. */
static inline s128 number(const struct thread *t, int n)
{
    if (is_wide(t))
        return HAS(t, U64) ? (s128)get64(t, n) : (s64)get64(t, n);
    return HAS(t, U32) ? (s64)get(t, n) : (s32)get(t, n);
}

static inline void put_number(struct thread *t, int n, s128 value)
{
    if (is_wide(t))
        put64(t, n, (u64)value);
    else
        put(t, n, (u64)value);
}

static inline u64 addend(const struct thread *t, int n)
{
    return with_sign(operand(t, n), raw(t, n));
}

static u128 wide_addend(const struct thread *t, int n)
{
    return operand(t, n)->negated ? (u128)~raw64(t, n) + 1 : get64(t, n);
}

static void move(struct thread *t)
{
    put_number(t, 0, number(t, 1));
}

static void read_special(struct thread *t)
{
    put(t, 0, operand(t, 1)->kind == SPECIAL ? special_value(t, operand(t, 1)->index) : raw(t, 1));
}

static void read_special_pair(struct thread *t)
{
    if (operand(t, 1)->kind != SPECIAL)
        unsupported(t, "this source");
    (HAS(t, 32) ? put : put64)(t, 0, special_value(t, operand(t, 1)->index));
}

static void choose(struct thread *t)
{
    put_number(t, 0, number(t, test(t, 3) ? 1 : 2));
}

/* Three addends can carry twice. The next instruction adds both predicates, so it does not matter which has which. */
static void add(struct thread *t)
{
    u128 sum = (u128)test(t, 6) + test(t, 7);

    for (int n = 3; n <= 5; n++)
        sum += HAS(t, 64) ? wide_addend(t, n) : addend(t, n);

    const u64 carries = (u64)(HAS(t, 64) ? sum >> 64 : sum >> 32);
    put_number(t, 0, (s128)sum);
    set(t, 1, carries > 0);
    set(t, 2, carries > 1);
}

/* .WIDE and .HI add a pair of registers. */
static void multiply_add(struct thread *t)
{
    const u64 product = (u64)number(t, 2) * (u64)number(t, 3);

    if (HAS(t, WIDE) || HAS(t, HI)) {
        const u128 sum = product + wide_addend(t, 4) + test(t, 5);

        if (HAS(t, WIDE))
            put64(t, 0, (u64)sum);
        else
            put(t, 0, (u64)sum >> 32);
        set(t, 1, sum >> 64);
    } else {
        const u64 sum = (u32)product + addend(t, 4) + test(t, 5);

        put(t, 0, sum);
        set(t, 1, sum >> 32);
    }
}

/*
 * The first source's sign applies after the shift. With .HI, a high word stands before the count, unless .SX32 makes
 * one from the sign.
 */
static void shift_add(struct thread *t)
{
    const bool has_high = HAS(t, HI) && !HAS(t, SX32);
    const u64 value = has_high ? (u64)raw(t, 4) << 32 | raw(t, 2) : (u64)(s32)raw(t, 2);
    const u64 shifted = value << raw(t, has_high ? 5 : 4) % 32 >> (HAS(t, HI) ? 32 : 0);
    const u64 sum = with_sign(operand(t, 2), (u32)shifted) + addend(t, 3) + test(t, 6);

    put(t, 0, sum);
    set(t, 1, sum >> 32);
}

static s128 least_or_most(s128 a, s128 b, bool least)
{
    return (a < b) == least ? a : b;
}

static void put_extreme(struct thread *t, int n, s128 value)
{
    put_number(t, n, HAS(t, RELU) && value < 0 ? 0 : value);
}

static void min_max(struct thread *t)
{
    put_extreme(t, 2, least_or_most(number(t, 3), number(t, 4), test(t, 5)));
}

static void vector_min_max(struct thread *t)
{
    put_extreme(t, 0, least_or_most(number(t, 3), number(t, 4), test(t, 5)));
}

static void min_max_of_3(struct thread *t)
{
    put_extreme(t, 0, least_or_most(least_or_most(number(t, 1), number(t, 2), test(t, 4)), number(t, 3), test(t, 4)));
}

static void add_min_max(struct thread *t)
{
    const u32 sum = get(t, 1) + get(t, 2);

    put_extreme(t, 0, least_or_most(HAS(t, U32) ? (s64)sum : (s32)sum, number(t, 3), test(t, 4)));
}

static void absolute(struct thread *t)
{
    put(t, 0, (u64)labs((s32)get(t, 1)));
}

static void add_difference(struct thread *t)
{
    put(t, 0, (u64)labs((s64)(number(t, 1) - number(t, 2))) + get(t, 3));
}

/* .EX compares high words, and takes the low words' result where they are equal. */
static void compare_integers(struct thread *t)
{
    const s128 a = number(t, 2), b = number(t, 3);
    const bool result = HAS(t, EX) && a == b ? test(t, 5) : compare(t, a > b, a < b);
    const bool first = joined(t, result, 4), second = joined(t, !result, 4);

    set(t, 0, first);
    set(t, 1, second);
}

const struct opcode integer_opcodes[] = {
    {"MOV RPCMOV", "vv", "32 64", .run = move},
    {"S2R S2UR", "vs", "", .run = read_special},
    {"CS2R CS2UR", "vs", "32", .run = read_special_pair},
    {"SEL", "vvvp", "64", .run = choose},
    {"IADD IADD3 VIADD", "vPPvvVNN", "X 64", .run = add},
    {"IMAD", "vPvvvN", "U32 WIDE HI X MOV SHL IADD", .run = multiply_add},
    {"LEA", "vPvvvVN", "HI X SX32", .run = shift_add},
    {"IMNMX", "TTvvvpF", "U32 S32 U64 S64", .run = min_max},
    {"VIMNMX", "vTTvvp", "U32 S32 RELU", .run = vector_min_max},
    {"VIMNMX3", "vvvvp", "U32 S32 RELU", .run = min_max_of_3},
    {"VIADDMNMX", "vvvvp", "U32 S32 RELU", .run = add_min_max},
    {"IABS", "vv", "", .run = absolute},
    {"VABSDIFF", "vvvv", "U32", .run = add_difference},
    {"ISETP", "ppvvpP", "LT EQ LE GT NE GE U32 U64 S64 AND OR XOR EX", .run = compare_integers},
    {0},
};

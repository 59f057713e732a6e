/* Logic, shifts and the other work on single bits, predicates included. */
#include "interpreter.h"

enum { PREDICATE_BITS = 0x7f, REPLICATES_SIGN = 8 };

static u32 by_table(u32 table, u32 a, u32 b, u32 c)
{
    u32 result = 0;

    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

static void logic(struct thread *t)
{
    const u32 result = by_table(raw(t, 5), get(t, 2), get(t, 3), get(t, 4));

    put(t, 1, result);
    set(t, 0, HAS(t, PAND) ? result && test(t, 6) : result || test(t, 6));
}

static void predicate_logic(struct thread *t)
{
    const int row = test(t, 2) << 2 | test(t, 3) << 1 | test(t, 4);

    set(t, 0, raw(t, 5) >> row & 1);
    set(t, 1, raw(t, 6) >> row & 1);
}

static void predicates_to_register(struct thread *t)
{
    const int shift = HAS(t, B1) ? 8 : HAS(t, B2) ? 16 : HAS(t, B3) ? 24 : 0;
    const u32 mask = (raw(t, 3) & UINT8_MAX) << shift, bits = t->predicates >> operand(t, 1)->index & PREDICATE_BITS;

    put(t, 0, (raw(t, 2) & ~mask) | (bits << shift & mask));
}

static void register_to_predicates(struct thread *t)
{
    const int first = operand(t, 0)->index;
    const u32 mask = (raw(t, 2) ? raw(t, 2) & PREDICATE_BITS : PREDICATE_BITS) << first;

    t->predicates = (t->predicates & ~mask) | (raw(t, 1) >> operand(t, 1)->shifts[0] << first & mask);
}

/* A count wraps with .W, and is clamped without. */
static u32 count_in(const struct thread *t, int n, u32 width)
{
    if (HAS(t, W))
        return raw(t, n) % width;
    return raw(t, n) < width ? raw(t, n) : width;
}

static void funnel_shift(struct thread *t)
{
    const u64 pair = (u64)raw(t, 3) << 32 | raw(t, 1);
    const s128 value = HAS(t, S32) || HAS(t, S64) ? (s64)pair : (s128)pair;
    const u32 count = count_in(t, 2, HAS(t, U64) || HAS(t, S64) ? 64 : 32);

    put(t, 0, (HAS(t, L) ? (u64)((u128)value << count) : (u64)(value >> count)) >> (HAS(t, HI) ? 32 : 0));
}

static void extend(struct thread *t)
{
    const u32 width = count_in(t, 2, 32);
    const u64 top = width ? (u64)raw(t, 1) << (64 - width) : 0;

    if (!width)
        put(t, 0, 0);
    else
        put(t, 0, HAS(t, U32) ? top >> (64 - width) : (u64)((s64)top >> (64 - width)));
}

static void bit_mask(struct thread *t)
{
    put(t, 0, ((1ull << count_in(t, 2, 32)) - 1) << count_in(t, 1, 32));
}

static void permute(struct thread *t)
{
    const u64 bytes = (u64)raw(t, 3) << 32 | raw(t, 1);
    u32 result = 0;

    for (int i = 0; i < 4; i++) {
        const u32 selector = raw(t, 2) >> 4 * i;
        const u8 byte = (u8)(bytes >> 8 * (selector % sizeof bytes));

        result |= (u32)(selector & REPLICATES_SIGN ? (u8)((int8_t)byte >> 7) : byte) << 8 * i;
    }
    put(t, 0, result);
}

static void count_ones(struct thread *t)
{
    put(t, 0, (u64)__builtin_popcount(get(t, 1)));
}

static void find_leading_one(struct thread *t)
{
    const u32 value = !HAS(t, U32) && (s32)get(t, 2) < 0 ? ~get(t, 2) : get(t, 2);

    put(t, 0, !value ? UINT32_MAX : (u32)(HAS(t, SH) ? __builtin_clz(value) : 31 - __builtin_clz(value)));
}

static void reverse(struct thread *t)
{
    u32 result = 0;

    for (int i = 0; i < 32; i++)
        result = result << 1 | (raw(t, 1) >> i & 1);
    put(t, 0, result);
}

const struct opcode bit_opcodes[] = {
    {"LOP3", "PvvvvvN", "LUT PAND", .run = logic},
    {"PLOP3", "ppqqqvv", "LUT", .run = predicate_logic},
    {"P2R UP2UR", "vrvv", "B1 B2 B3", .run = predicates_to_register},
    {"R2P UR2UP", "rhV", "", .run = register_to_predicates},
    {"SHF", "vvvv", "L R W U32 S32 U64 S64 HI", .run = funnel_shift},
    {"SGXT", "vvv", "U32 W", .run = extend},
    {"BMSK", "vvv", "W", .run = bit_mask},
    {"PRMT", "vvvv", "", .run = permute},
    {"POPC", "vv", "", .run = count_ones},
    {"FLO", "vTv", "U32 SH", .run = find_leading_one},
    {"BREV", "vv", "", .run = reverse},
    {0},
};

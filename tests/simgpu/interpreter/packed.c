/* Integers of 8 or 16 bits, side by side in a register. */
#include "interpreter.h"

#define PACKINGS "U8x4 S8x4 16x2 U16x2 S16x2"

static s64 part(u32 word, u32 index, enum modifier type)
{
    const u32 width = type == MOD_U8 || type == MOD_S8 ? 8 : 16, top = word >> index * width << (32 - width);

    return type == MOD_S8 || type == MOD_S16 ? (s64)((s32)top >> (32 - width)) : top >> (32 - width);
}

static void dot_product(struct thread *t)
{
    const u32 count = HAS(t, 2A) ? 2 : 4, skipped = HAS(t, HI) ? 2 : 0;
    s64 sum = get(t, 3);

    for (u32 i = 0; i < count; i++)
        sum += part(raw(t, 1), i, t->now->types[0]) * part(raw(t, 2), i + skipped, t->now->types[1]);
    put(t, 0, (u64)sum);
}

static void put_parts(struct thread *t, int first, s64 (*result)(const struct thread *t, s64 a, s64 b))
{
    const bool bytes = HAS(t, U8x4) || HAS(t, S8x4) || HAS(t, U8) || HAS(t, S8);
    const bool is_signed = HAS(t, S8x4) || HAS(t, S16x2) || HAS(t, S8);
    const enum modifier type = bytes ? (is_signed ? MOD_S8 : MOD_U8) : is_signed ? MOD_S16 : MOD_U16;
    const u32 width = bytes ? 8 : 16;
    u64 word = 0, sum = 0;

    for (u32 i = 0; i < 32 / width; i++) {
        const s64 a = part(raw(t, first), i, type), b = part(raw(t, first + 1), i, type);
        const u64 value = (u64)result(t, operand(t, first)->negated ? -a : a, operand(t, first + 1)->negated ? -b : b);

        word |= (value & ((1u << width) - 1)) << i * width;
        sum += value;
    }
    put(t, 0, HAS(t, ACC) ? sum + raw(t, 3) : word);
}

static s64 sum_of(const struct thread *t, s64 a, s64 b)
{
    (void)t;
    return a + b;
}

static s64 distance(const struct thread *t, s64 a, s64 b)
{
    (void)t;
    return labs(a - b);
}

static s64 least_or_most(const struct thread *t, s64 a, s64 b)
{
    return (a < b) == test(t, 5) ? a : b;
}

static void add(struct thread *t)
{
    put_parts(t, 1, sum_of);
}

static void difference(struct thread *t)
{
    put_parts(t, 1, distance);
}

static void min_max(struct thread *t)
{
    put_parts(t, 3, least_or_most);
}

const struct opcode packed_opcodes[] = {
    {"IDP", "vvvv", "4A 2A LO HI U8 S8 U16 S16", .run = dot_product},
    {"VIADD", "vvv", PACKINGS, .run = add},
    {"VIMNMX", "vTTvvp", PACKINGS, .run = min_max},
    {"VABSDIFF4", "vvvv", "U8 S8 ACC", .run = difference},
    {0},
};

/* Instructions through which the lanes of a warp see each other's values. */
#include "interpreter.h"

enum { LANE_MASK = LANES - 1, SEGMENT_SHIFT = 8 };

static u64 offer_1(struct thread *t)
{
    return raw(t, 1);
}

static u64 offer_2(struct thread *t)
{
    return raw(t, 2);
}

static u64 offer_matched(struct thread *t)
{
    return HAS(t, U64) ? raw64(t, 2) : raw(t, 2);
}

static u64 offer_vote(struct thread *t)
{
    return test(t, 2);
}

static u32 lanes_offering(const struct thread *t, u64 value)
{
    u32 lanes = 0;

    FOR_EACH_LANE (other, t->warp, t->warp->active)
        lanes |= (u32)(other->offered == value) << other->lane;
    return lanes;
}

/* As PTX defines shfl.sync. What an inactive lane gives is undefined. */
static void shuffle(struct thread *t)
{
    const int lane = (int)t->lane, by = (int)(get(t, 3) & LANE_MASK), limits = (int)get(t, 4);
    const int segment = limits >> SEGMENT_SHIFT & LANE_MASK, first = lane & segment;
    const int limit = first | (limits & LANE_MASK & ~segment);
    const int source = HAS(t, UP)     ? lane - by
                       : HAS(t, DOWN) ? lane + by
                       : HAS(t, BFLY) ? lane ^ by
                                      : first | (by & ~segment);
    const bool inside = HAS(t, UP) ? source >= limit : source <= limit;
    const int from = inside ? source : lane;

    put(t, 1, t->warp->active >> from & 1 ? t->warp->lanes[from].offered : 0);
    set(t, 0, inside);
}

static void vote(struct thread *t)
{
    const u32 ayes = lanes_offering(t, true);
    const bool all = ayes == t->warp->active;

    put(t, 0, ayes);
    set(t, 1, HAS(t, ALL) ? all : HAS(t, ANY) ? ayes != 0 : all || !ayes);
}

static void match(struct thread *t)
{
    const u32 same = lanes_offering(t, t->offered);
    const bool all = same == t->warp->active;

    put(t, 1, HAS(t, ANY) || all ? same : 0);
    set(t, 0, all);
}

static void reduce(struct thread *t)
{
    const u32 flip = HAS(t, S32) ? 1u << 31 : 0; /* orders signed numbers as unsigned ones */
    u32 result = (u32)t->offered;

    FOR_EACH_LANE (other, t->warp, t->warp->active & ~(1u << t->lane)) {
        const u32 value = (u32)other->offered;

        if (HAS(t, MIN) || HAS(t, MAX))
            result = ((value ^ flip) < (result ^ flip)) == HAS(t, MIN) ? value : result;
        else
            result = HAS(t, SUM)   ? result + value
                     : HAS(t, OR)  ? result | value
                     : HAS(t, XOR) ? result ^ value
                                   : result & value;
    }
    put(t, 0, result);
}

static void make_uniform(struct thread *t)
{
    put(t, 0, t->warp->lanes[__builtin_ctz(t->warp->active)].offered);
}

const struct opcode exchange_opcodes[] = {
    {"SHFL", "pvvvv", "IDX UP DOWN BFLY", .run = shuffle, .offer = offer_2},
    {"VOTE VOTEU", "Vpp", "ALL ANY EQ", .run = vote, .offer = offer_vote},
    {"MATCH", "Pvv", "ALL ANY U64", .run = match, .offer = offer_matched},
    {"REDUX CREDUX", "vv", "AND OR XOR SUM MIN MAX S32", .run = reduce, .offer = offer_1},
    {"R2UR", "vv", "", .run = make_uniform, .offer = offer_1},
    {0},
};

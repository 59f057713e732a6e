/* The special registers: where a thread is, and what time it is. */
#include "interpreter.h"

/* clang-format off */
#define SPECIALS(S) \
    S(ZERO, "SRZ") S(TID_X, "SR_TID.X") S(TID_Y, "SR_TID.Y") S(TID_Z, "SR_TID.Z") S(TID, "SR_TID") \
    S(BLOCK_X, "SR_CTAID.X") S(BLOCK_Y, "SR_CTAID.Y") S(BLOCK_Z, "SR_CTAID.Z") S(LANE, "SR_LANEID") \
    S(THIS_LANE, "SR_EQMASK") S(BELOW, "SR_LTMASK") S(UP_TO, "SR_LEMASK") S(ABOVE, "SR_GTMASK") S(FROM, "SR_GEMASK") \
    S(RANK, "SR_CgaCtaId") S(CLUSTER_SIZE, "SR_CgaSize") S(SHARED_HIGH, "SR_SWINHI") S(SHARED_SIZE, "SR_SMEMSZ") \
    S(STACK_BOTTOM, "SR_LMEMHIOFF") S(SM, "SR_VIRTUALSMID") S(WARP, "SR_VIRTID") S(CLOCK, "SR_CLOCKLO") \
    S(CLOCK_HIGH, "SR_CLOCKHI") S(TIMER, "SR_GLOBALTIMERLO") S(TIMER_HIGH, "SR_GLOBALTIMERHI") S(ACTIVE, "MACTIVE") \
    S(GONE, "MEXITED")
/* clang-format on */
#define CONSTANT_OF(constant, name) constant,
#define NAME_OF(constant, name) name,

enum special { SPECIALS(CONSTANT_OF) };
enum { CYCLES_PER_NS = 2, WARP_SHIFT = 8, TID_Y_SHIFT = 16, TID_Z_SHIFT = 26 };

int special_named(const char *name)
{
    static const char *const names[] = {SPECIALS(NAME_OF)};

    for (size_t i = 0; i < COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return (int)i;
    return -1;
}

u64 special_value(const struct thread *t, int index)
{
    const struct block *b = t->warp->block;
    const struct launch *launch = launch_of(t);
    const u32 number = t->warp->number * LANES + t->lane, bit = 1u << t->lane, *shape = launch->block;
    const u32 tid[] = {number % shape[0], number / shape[0] % shape[1], number / shape[0] / shape[1]};
    const u64 now = clock_ns + b->execution->instructions * NS_PER_INSTRUCTION;
    const u64 values[] = {
        [ZERO] = 0,
        [TID_X] = tid[0],
        [TID_Y] = tid[1],
        [TID_Z] = tid[2],
        [TID] = tid[0] | tid[1] << TID_Y_SHIFT | tid[2] << TID_Z_SHIFT,
        [BLOCK_X] = b->index[0],
        [BLOCK_Y] = b->index[1],
        [BLOCK_Z] = b->index[2],
        [LANE] = t->lane,
        [THIS_LANE] = bit,
        [BELOW] = bit - 1,
        [UP_TO] = bit | (bit - 1),
        [ABOVE] = ~(bit | (bit - 1)),
        [FROM] = ~(bit - 1),
        [RANK] = b->rank,
        [CLUSTER_SIZE] = 0, /* code for sm_100 and later moves its reads of bank 0 by it, and finds its values with 0 */
        [SHARED_HIGH] = b->execution->group->shared_window >> 32,
        [SHARED_SIZE] = launch->shared,
        [STACK_BOTTOM] = LOCAL_SPACE - launch->stack,
        [SM] = b->index[0] % SMS,
        [WARP] = t->warp->number << WARP_SHIFT | t->lane,
        [CLOCK] = now * CYCLES_PER_NS,
        [CLOCK_HIGH] = now * CYCLES_PER_NS >> 32,
        [TIMER] = now,
        [TIMER_HIGH] = now >> 32,
        [ACTIVE] = t->warp->active,
        [GONE] = ~alive(t->warp),
    };

    return values[index];
}

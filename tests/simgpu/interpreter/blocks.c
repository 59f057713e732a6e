/*
 * Runs a grid's blocks. They go one after another, but one that lasts is joined by the next, which it may be waiting
 * for.
 */
#include "interpreter.h"

enum { TURN = 1 << 16, MAX_TURNS = 64 }; /* a block's, in instructions; and how many before the GPU's other work */
enum { JUNK = 0xcd };                    /* so that reading what was never written does not pass by luck */

static struct block *make_block(struct execution *e)
{
    const size_t head = sizeof(struct block) + e->warps * sizeof(struct warp);
    const size_t local = e->launch.low_local + e->launch.stack, rest = e->launch.shared + e->threads * local;
    struct block *b = allocate(head + rest);

    b->execution = e;
    b->shared = memset((u8 *)b + head, JUNK, rest);
    for (u32 n = 0; n < e->threads; n++) {
        struct warp *w = &b->warps[n / LANES];
        struct thread *t = &w->lanes[n % LANES];

        w->block = b;
        w->number = n / LANES;
        t->warp = w;
        t->lane = n % LANES;
        t->local = b->shared + e->launch.shared + n * local;
        memset(t->registers, JUNK, FIRST_BARRIER * sizeof *t->registers);
    }
    return b;
}

static void start_warp(struct warp *w, u32 threads, u64 pc)
{
    const u32 lanes = threads < LANES ? (1u << threads) - 1 : UINT32_MAX;

    lanes_enter(w, ~lanes, EXITED);
    lanes_enter(w, lanes, RUNNABLE);
    FOR_EACH_LANE (t, w, lanes) {
        t->pc = pc;
        t->together = lanes;
        t->predicates = 1u << TRUE_PREDICATE;
        memset(t->registers + FIRST_BARRIER, 0, WARP_BARRIERS * sizeof *t->registers);
    }
}

static void start_block(struct execution *e)
{
    struct block *b = e->spare ? e->spare : make_block(e);
    u64 number = e->started++;

    e->spare = NULL;
    b->rank = 0;
    for (u32 axis = 0, step = 1; axis < 3; step *= e->launch.cluster[axis++]) {
        b->index[axis] = (u32)(number % e->launch.grid[axis]);
        b->rank += b->index[axis] % e->launch.cluster[axis] * step;
        number /= e->launch.grid[axis];
    }
    memset(b->barriers, 0, sizeof b->barriers);
    for (u32 n = 0; n < e->warps; n++)
        start_warp(&b->warps[n], e->threads - n * LANES, e->launch.program);
    b->next = e->blocks;
    e->blocks = b;
    e->resident++;
}

/* Nothing in the block can run. A warp's convergence is only the compiler's wish; a barrier is the program's need. */
static void break_deadlock(struct block *b)
{
    for (u32 n = 0; n < b->execution->warps; n++)
        if (warp_give_up_converging(&b->warps[n]))
            return;
    fault(b->warps, TRAPPED, "the block's threads wait for each other for ever");
}

/* Gives the block a turn, which ends early if it is polling. True if it is done. */
static bool run_block(struct block *b)
{
    struct execution *e = b->execution;

    for (const u64 end = e->instructions + TURN; e->instructions < end;) {
        const u64 before = e->instructions;
        bool lives = false, polls = false;

        for (struct warp *w = b->warps; w < b->warps + e->warps; w++) {
            warp_run(w);
            lives = lives || alive(w);
            polls = polls || w->has_yielded;
        }
        if (!lives || polls)
            return !lives;
        if (e->instructions == before)
            break_deadlock(b);
    }
    return false;
}

static bool run_grid(struct execution *e)
{
    const u64 blocks = (u64)e->launch.grid[0] * e->launch.grid[1] * e->launch.grid[2];
    const u64 end = e->instructions + MAX_TURNS * TURN;

    for (u32 turns = 0; turns < MAX_TURNS && e->instructions < end; turns += e->blocks != NULL) {
        if (e->started < blocks && e->resident * e->warps < SMS * chip->warps_per_sm)
            start_block(e);
        for (struct block **link = &e->blocks, *b; (b = *link);) {
            if (!run_block(b)) {
                link = &b->next;
                continue;
            }
            *link = b->next;
            free(e->spare);
            e->spare = b;
            e->resident--;
        }
        if (!e->blocks && e->started == blocks)
            return true;
    }
    return false;
}

struct execution *execution_start(const struct launch *launch, const struct group *group)
{
    struct execution *e = allocate(sizeof *e);

    e->launch = *launch;
    e->group = group;
    e->threads = launch->block[0] * launch->block[1] * launch->block[2];
    e->warps = (e->threads + LANES - 1) / LANES;
    return e;
}

struct progress execution_continue(struct execution *e)
{
    memset(e->regions, 0, sizeof e->regions); /* the host has had the lock */
    instructions_forget_addresses();
    if (setjmp(e->on_fault))
        return (struct progress){.fault = e->fault};

    const bool finished = run_grid(e);
    return (struct progress){.finished = finished, .instructions = e->instructions};
}

void execution_free(struct execution *e)
{
    if (!e)
        return;
    for (struct block *b; (b = e->blocks); free(b))
        e->blocks = b->next;
    free(e->spare);
    free(e);
}

/* Runs a warp. Its lanes go in step until a branch parts them, and join again where the code makes them wait. */
#include "interpreter.h"

#include <fenv.h>
#include <stdarg.h>
#include <unistd.h>

enum { SLICE = 1024, POLLING_SLICE = 64, REGISTER_GRANULE = 8, MESSAGE_SIZE = 256 };

void fault(const struct warp *w, enum fault kind, const char *format, ...)
{
    struct execution *e = w->block->execution;
    const u32 *index = w->block->index;
    char message[MESSAGE_SIZE];
    va_list more;

    va_start(more, format);
    vsnprintf(message, sizeof message, format, more);
    va_end(more);
    dprintf(STDERR_FILENO, "simgpu: fault in block (%u, %u, %u), warp %u, %+ld bytes from the kernel's start: %s\n",
            index[0], index[1], index[2], w->number, (s64)(w->pc - e->launch.kernel), message);
    fesetround(FE_TONEAREST);
    e->fault = kind;
    longjmp(e->on_fault, 1);
}

void unsupported(const struct thread *t, const char *what)
{
    stop("%s is not simulated: `%s`", what, t->now->text);
}

static struct thread *first_of(struct warp *w, u32 lanes)
{
    return &w->lanes[__builtin_ctz(lanes)];
}

void lanes_enter(struct warp *w, u32 lanes, enum state state)
{
    for (int other = 0; other < STATES; other++)
        w->in_state[other] &= ~lanes;
    w->in_state[state] |= lanes;
}

/* Those of the lanes that can run, and are at one address, go on together. */
static void regroup(struct warp *w, u32 lanes)
{
    for (lanes &= w->in_state[RUNNABLE]; lanes;) {
        const u64 pc = first_of(w, lanes)->pc;
        u32 same = 0;

        FOR_EACH_LANE (t, w, lanes)
            same |= (u32)(t->pc == pc) << t->lane;
        FOR_EACH_LANE (t, w, same)
            t->together = same;
        lanes &= ~same;
    }
}

static void release(struct warp *w, u32 lanes)
{
    lanes_enter(w, lanes, RUNNABLE);
    regroup(w, lanes);
}

static const struct instruction *fetch(struct warp *w, u64 pc)
{
    const u32 registers = w->block->execution->launch.registers;

    w->pc = pc;

    const struct instruction *in = instruction_at(w, pc);
    if (in->registers > (registers + REGISTER_GRANULE - 1) / REGISTER_GRANULE * REGISTER_GRANULE)
        fault(w, ILLEGAL_INSTRUCTION, "`%s` in a launch with %u registers", in->text, registers);
    return in;
}

static void execute(struct warp *w, const struct instruction *in, u32 lanes)
{
    const struct opcode *opcode = in->opcode;

    w->block->execution->instructions++;
    TRACE(TRACE_INSTRUCTIONS, "%lx, warp %u, lanes %08x: %s\n", w->pc, w->number, lanes, in->text);
    w->active = lanes;
    if (in->guard.index != TRUE_PREDICATE || in->guard.inverted)
        FOR_EACH_LANE (t, w, lanes)
            w->active &= ~((u32)!holds(t, &in->guard) << t->lane);
    if (opcode->offer) {
        FOR_EACH_LANE (t, w, w->active) {
            t->now = in;
            t->offered = opcode->offer(t);
        }
    }
    if (in->rounding != FE_TONEAREST)
        fesetround(in->rounding);
    FOR_EACH_LANE (t, w, w->active) {
        t->now = in;
        opcode->run(t);
    }
    if (in->rounding != FE_TONEAREST)
        fesetround(FE_TONEAREST);
}

/* After WARPSYNC.COLLECTIVE the lanes execute their next instructions as one, wherever in the code each of them is. */
static void execute_collective(struct warp *w, u32 lanes)
{
    w->active = lanes;
    FOR_EACH_LANE (t, w, lanes) {
        t->now = fetch(w, t->pc);
        t->pc += INSTRUCTION_SIZE;
        if (!holds(t, &t->now->guard))
            w->active &= ~(1u << t->lane);
        else if (t->now->opcode->offer)
            t->offered = t->now->opcode->offer(t);
    }
    FOR_EACH_LANE (t, w, w->active)
        t->now->opcode->run(t);
}

/* The lanes that wait with this one. In a recursion, others use the same barrier with another mask. */
static u32 converging_with(struct warp *w, const struct thread *t)
{
    u32 same = 0;

    FOR_EACH_LANE (other, w, w->in_state[CONVERGING] & (t->registers[t->awaited] | 1u << t->lane))
        same |= (u32)(other->awaited == t->awaited && other->registers[t->awaited] == t->registers[t->awaited])
                << other->lane;
    return same;
}

static void settle_convergence(struct warp *w)
{
    for (u32 left = w->in_state[CONVERGING]; left;) {
        const struct thread *t = first_of(w, left);
        const u32 present = converging_with(w, t);

        if (!(t->registers[t->awaited] & alive(w) & ~present))
            release(w, present);
        left &= ~present;
    }
}

/* Releases the innermost wait. The others may be polling for what these lanes do next. */
bool warp_give_up_converging(struct warp *w)
{
    const struct thread *best = NULL;

    FOR_EACH_LANE (t, w, w->in_state[CONVERGING])
        if (!best || __builtin_popcount(t->registers[t->awaited]) < __builtin_popcount(best->registers[best->awaited]))
            best = t;
    if (!best)
        return false;

    const u32 present = converging_with(w, best), barrier = best->awaited;
    FOR_EACH_LANE (t, w, best->registers[barrier] & alive(w))
        t->registers[barrier] &= ~present;
    release(w, present);
    return true;
}

static void settle_syncs(struct warp *w)
{
    for (u32 left = w->in_state[SYNCING]; left;) {
        const struct thread *first = first_of(w, left);
        const u32 wanted = (first->awaited & alive(w)) | 1u << first->lane;
        u32 present = 0;

        FOR_EACH_LANE (t, w, wanted & w->in_state[SYNCING])
            present |= (u32)(t->awaited == first->awaited) << t->lane;
        if (present == wanted) {
            lanes_enter(w, present, RUNNABLE);
            if (HAS(first, COLLECTIVE))
                execute_collective(w, present);
            regroup(w, present);
        }
        left &= ~present;
    }
}

static void pass_barrier(struct block *b, struct barrier *barrier)
{
    for (u32 left = barrier->waiting; left; left &= left - 1) {
        struct warp *w = &b->warps[__builtin_ctz(left)];

        FOR_EACH_LANE (t, w, alive(w))
            if (HAS(t, RED))
                t->barrier_result = HAS(t, AND) ? barrier->votes == barrier->voters : barrier->votes;
        release(w, alive(w));
    }
    *barrier = (struct barrier){0};
}

static bool is_at_one_barrier(struct warp *w)
{
    if (!alive(w) || w->in_state[AT_BARRIER] != alive(w))
        return false;
    FOR_EACH_LANE (t, w, alive(w))
        if (t->awaited != first_of(w, alive(w))->awaited)
            return false;
    return true;
}

/* A warp arrives at a block's barrier when all its lanes have. Warps that have exited are not waited for. */
static void settle_barriers(struct warp *w)
{
    struct block *b = w->block;
    u32 living = 0;

    if (is_at_one_barrier(w)) {
        const struct thread *t = first_of(w, alive(w));

        b->barriers[t->awaited].arrived += LANES;
        if (HAS(t, ARV))
            release(w, alive(w));
        else
            b->barriers[t->awaited].waiting |= 1u << w->number;
    } else if (alive(w)) {
        return;
    }
    for (u32 n = 0; n < b->execution->warps; n++)
        living |= (u32)(alive(&b->warps[n]) != 0) << n;
    for (struct barrier *each = b->barriers; each < b->barriers + BLOCK_BARRIERS; each++)
        if (each->arrived && (each->waiting == living || (each->expected && each->arrived >= each->expected)))
            pass_barrier(b, each);
}

/* Runs lanes that are in step, up to the next instruction that steers. */
static void run_straight(struct warp *w, u32 lanes, u64 pc)
{
    const struct instruction *in;

    for (; !(in = fetch(w, pc))->opcode->steers; pc += INSTRUCTION_SIZE)
        execute(w, in, lanes);
    FOR_EACH_LANE (t, w, lanes)
        t->pc = pc + INSTRUCTION_SIZE;
    execute(w, in, lanes);
    regroup(w, lanes);
    if (lanes & ~w->in_state[RUNNABLE] || w->in_state[CONVERGING]) {
        settle_convergence(w);
        settle_syncs(w);
        settle_barriers(w);
    }
}

void warp_run(struct warp *w)
{
    const struct execution *e = w->block->execution;
    const u64 start = e->instructions;

    w->has_yielded = false;
    while (w->in_state[RUNNABLE] && e->instructions - start < (w->has_yielded ? POLLING_SLICE : SLICE)) {
        while (!(w->in_state[RUNNABLE] >> w->last_lane & 1))
            w->last_lane = (w->last_lane + 1) % LANES;
        run_straight(w, w->lanes[w->last_lane].together, w->lanes[w->last_lane].pc);
    }
    w->has_yielded = w->has_yielded && w->in_state[RUNNABLE];
    if (w->has_yielded && w->in_state[RUNNABLE] == w->lanes[w->last_lane].together)
        warp_give_up_converging(w);
    w->last_lane = (w->last_lane + 1) % LANES;
}

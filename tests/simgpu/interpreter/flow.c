/* Branches, calls, and the instructions that make threads wait for each other. */
#include "interpreter.h"

static u64 target(const struct thread *t, int n)
{
    return operand(t, n)->value + (HAS(t, ABS) ? 0 : t->warp->pc);
}

static void wait_as(struct thread *t, enum state state, u32 awaited)
{
    t->awaited = awaited;
    lanes_enter(t->warp, 1u << t->lane, state);
}

static void nothing(struct thread *t)
{
    (void)t;
}

/* .DIV and .CONV ask whether the lanes of a mask, or else the whole warp, are here. */
static void branch(struct thread *t)
{
    bool taken = test(t, 0) && test(t, 1);

    if (HAS(t, DIV) || HAS(t, CONV)) {
        const u32 mask = get(t, 2) ? get(t, 2) : UINT32_MAX;

        taken = taken && ((mask & alive(t->warp)) != t->together) == HAS(t, DIV);
    }
    if (taken)
        t->pc = target(t, 3);
}

static void branch_indirectly(struct thread *t)
{
    if (test(t, 0))
        t->pc += raw64(t, 1) + raw64(t, 2);
}

static void jump(struct thread *t)
{
    if (test(t, 0))
        t->pc = raw64(t, 1) + raw64(t, 2);
}

/* The caller passes the return address in registers, so a call and a return are both jumps. */
static void call(struct thread *t)
{
    if (test(t, 0))
        t->pc = raw64(t, 1) + target(t, 2);
}

static void load_pc(struct thread *t)
{
    put64(t, 0, target(t, 1));
}

static void exit_thread(struct thread *t)
{
    if (test(t, 0))
        wait_as(t, EXITED, 0);
}

static void trap(struct thread *t)
{
    fault(t->warp, TRAPPED, "`%s`", t->now->text);
}

static void yield(struct thread *t)
{
    t->warp->has_yielded = true;
}

static void expect_convergence(struct thread *t)
{
    if (test(t, 0))
        put(t, 1, t->warp->active);
}

static void converge(struct thread *t)
{
    if (test(t, 0))
        wait_as(t, CONVERGING, (u32)operand(t, 1)->index);
}

/* The hardware has one mask for the warp. Here each lane has a copy. */
static void leave_convergence(struct thread *t)
{
    if (test(t, 0))
        FOR_EACH_LANE (other, t->warp, raw(t, 1) & alive(t->warp))
            other->registers[operand(t, 1)->index] &= ~(1u << t->lane);
}

static void move_barrier(struct thread *t)
{
    const struct operand *from = operand(t, 1);
    const u32 value = from->kind == SPECIAL ? (u32)special_value(t, from->index) : raw(t, 1);

    if (operand(t, 0)->kind == SPECIAL &&
        (operand(t, 0)->index != special_named("MACTIVE") || value != t->warp->active))
        unsupported(t, "changing a warp's state");
    put(t, 0, value);
    if (HAS(t, CLEAR))
        put(t, 1, 0);
}

static void sync_warp(struct thread *t)
{
    if (test(t, 0))
        wait_as(t, SYNCING, HAS(t, ALL) ? UINT32_MAX : get(t, 1));
}

static void arrive(struct thread *t)
{
    const bool is_packed = operand(t, 0)->kind == REGISTER && operand(t, 1)->kind == REGISTER;
    const u32 number = get(t, 0) % BLOCK_BARRIERS;
    struct barrier *barrier = &t->warp->block->barriers[number];

    if (number >= launch_of(t)->barriers)
        fault(t->warp, ILLEGAL_INSTRUCTION, "`%s` in a launch with %u barriers", t->now->text, launch_of(t)->barriers);
    barrier->expected = get(t, 1) >> (is_packed ? 16 : 0); /* one register has the count above the number */
    barrier->voters++;
    barrier->votes += test(t, 2);
    wait_as(t, AT_BARRIER, number);
}

static void barrier_result(struct thread *t)
{
    put(t, 0, t->barrier_result);
    set(t, 1, t->barrier_result);
}

const struct opcode flow_opcodes[] = {
    {"BRA", "PPRt", "U DIV CONV", .run = branch, .steers = true},
    {"BRX BRXU", "PvV", "", .run = branch_indirectly, .steers = true},
    {"JMP JMX JMXU", "PvV", "", .run = jump, .steers = true},
    {"CALL RET", "PRO", "REL ABS NOINC NODEC", .run = call, .steers = true},
    {"EXIT", "P", "", .run = exit_thread, .steers = true},
    {"BSYNC", "Pv", "RECONVERGENT RELIABLE", .run = converge, .steers = true},
    {"BREAK", "Pv", "RELIABLE", .run = leave_convergence, .steers = true},
    {"WARPSYNC", "PVO", "ALL COLLECTIVE EXCLUSIVE", .run = sync_warp, .steers = true},
    {"BAR", "vVN", "SYNC ARV RED POPC AND OR DEFER_BLOCKING", .run = arrive, .steers = true},
    {"BSSY", "Pvt", "RECONVERGENT RELIABLE", .run = expect_convergence},
    {"BMOV", "ss", "32 CLEAR PQUAD", .run = move_barrier},
    {"B2R", "vP", "RESULT", .run = barrier_result},
    {"LEPC", "vO", "", .run = load_pc},
    {"BPT", "V", "TRAP", .run = trap},
    {"YIELD NANOSLEEP", "PV", "", .run = yield},
    /* Instructions complete in order, and a grid starts when the one before it has ended. */
    {"NOP ENDCOLLECTIVE ERRBAR CGAERRBAR LDGDEPBAR ACQBULK PREEXIT", "", "", .run = nothing},
    {"DEPBAR", "VV", "LE", .run = nothing},
    {"CCTL", "A", "E IVALL PF1 PF2", .run = nothing},
    {0},
};

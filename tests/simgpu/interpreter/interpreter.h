/* An interpreter of machine code. It works from nvdisasm's text, and gives each opcode a function of one thread. */
#pragma once

#include "../simgpu.h"

#include <setjmp.h>

#define FOR_EACH_LANE(t, warp, mask)                    \
    for (u32 left_ = (mask); left_; left_ &= left_ - 1) \
        for (struct thread *t = &(warp)->lanes[__builtin_ctz(left_)]; t; t = NULL)
#define HAS(t, name) ((t)->now->modifiers[MOD_##name])

typedef unsigned __int128 u128;
typedef __int128 s128;

enum { LANES = 32, MAX_OPERANDS = 8, TEXT_SIZE = 104, BLOCK_BARRIERS = 16, WARP_BARRIERS = 16, MAX_WARPS = 32 };

/* Each thread has its own copy of the uniform registers and predicates, so that one function serves both datapaths. */
enum { FIRST_UNIFORM = 256, RETURN_ADDRESS = FIRST_UNIFORM + 128, FIRST_BARRIER = RETURN_ADDRESS + 2 };
enum { REGISTERS = FIRST_BARRIER + WARP_BARRIERS };
enum { TRUE_PREDICATE = 7, FIRST_UNIFORM_PREDICATE = 8 };

/* The modifiers that change a result. An opcode lists all that it takes, with those that change nothing here. */
/* clang-format off */
#define MODIFIERS(M) \
    M(U8) M(S8) M(U16) M(S16) M(U32) M(S32) M(U64) M(S64) M(F16) M(BF16) M(F32) M(F64) /* the types come first */ \
    M(F16x2) M(BF16x2) M(BF16_V2) M(32) M(64) M(128) M(E) M(X) M(HI) M(WIDE) M(SX32) M(EX) M(L) M(S) M(G) M(W) M(SH) \
    M(LT) M(EQ) M(LE) M(GT) M(NE) M(GE) M(NUM) M(NAN) M(LTU) M(EQU) M(LEU) M(GTU) M(NEU) M(GEU) \
    M(AND) M(OR) M(XOR) M(PAND) M(MIN) M(MAX) M(ADD) M(INC) M(DEC) M(EXCH) M(CAS) M(CAST) M(POPC) M(SUM) \
    M(FTZ) M(SAT) M(RELU) M(NTZ) M(BF) M(H_AND) M(RM) M(RP) M(RZ) M(FLOOR) M(CEIL) M(TRUNC) \
    M(M2) M(M4) M(M8) M(D2) M(D4) M(D8) M(B1) M(B2) M(B3) M(2A) M(ZFILL) \
    M(U8x4) M(S8x4) M(S16x2) M(ACC) \
    M(RCP) M(RSQ) M(SQRT) M(SIN) M(COS) M(EX2) M(LG2) M(TANH) M(RCP64H) M(RSQ64H) \
    M(ABS) M(DIV) M(CONV) M(COLLECTIVE) M(CLEAR) M(ARV) M(RED) M(ALL) M(ANY) M(UP) M(DOWN) M(BFLY)
/* clang-format on */
#define COMPARISONS "LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU AND OR XOR"
#define ROUNDINGS "RM RP RZ"
#define MODIFIER_CONSTANT(name) MOD_##name,
enum modifier { MODIFIERS(MODIFIER_CONSTANT) MODIFIER_COUNT, LAST_TYPE = MOD_F64 };

enum space { GLOBAL, SHARED, LOCAL, GENERIC };
enum kind { IMMEDIATE, REGISTER, PREDICATE, PREDICATES, CONSTANT, ADDRESS, SPECIAL };

struct operand {
    u8 kind;
    bool negated, inverted, absolute; /* -a, ~a or !p, and |a| */
    bool is_real;                     /* an immediate that was printed as a float; its bits are in `value` */
    u8 shifts[2];                     /* where a selector such as .H1_H0 or .B2 takes the low and the high part from */
    bool is_float;                    /* a 32-bit source of an instruction on halves */
    u8 bank, scale, base_width;       /* the width is 0 where the text leaves it to the instruction */
    short index, uniform;             /* of a register or a predicate; in an address, -1 for none */
    u64 value;                        /* an immediate or an offset; a branch's target is relative to the branch */
};

struct thread;

/*
 * A shape has a letter for each operand. Capitals may be left out, so that each operand has one position.
 *   v  a value or a destination      V  or else zero            h  a value that may have a selector
 *   p  a predicate                   P  or else true            N  or else false
 *   T  true, if given                F  false, if given         q  a predicate, or a register's sign
 *   t  a branch's target             O  the same, if given      R  a value that is no number, if given
 *   a  an address (A: if given)      r  a set of predicates     s  a value or a special register
 */
struct opcode {
    const char *name; /* or several; each also serves its uniform twin, which has a U in front */
    const char *shape, *modifiers;
    void (*run)(struct thread *t);
    u64 (*offer)(struct thread *t); /* if the lanes exchange values: runs in all of them before `run` does in any */
    bool steers;                    /* may part or stop the lanes */
    enum space space;               /* that it loads from or stores to */
};

struct instruction {
    const struct opcode *opcode;
    struct operand guard, operands[MAX_OPERANDS];
    bool modifiers[MODIFIER_COUNT];
    u8 types[2], type_count; /* the modifiers that are types, in their order */
    int rounding;            /* as fenv.h has them */
    u32 registers;           /* one more than the highest that it names */
    char text[TEXT_SIZE];
};

/* Each state but the first is a mask in the warp. */
enum state { RUNNABLE, CONVERGING, SYNCING, AT_BARRIER, EXITED, STATES };

struct thread {
    const struct instruction *now;
    struct warp *warp;
    u32 lane, predicates;
    u32 together; /* the lanes that run in step with this one */
    u32 awaited;  /* while it waits for other lanes: their mask, or the number of a warp barrier */
    u32 barrier_result;
    u64 offered;
    u64 pc; /* of its next instruction */
    u8 *local;
    u32 registers[REGISTERS];
};

struct warp {
    struct block *block;
    u32 number, in_state[STATES];
    u32 active;    /* the lanes that execute the present instruction */
    u32 last_lane; /* whose turn it was */
    u64 pc;        /* of the present instruction */
    bool has_yielded;
    struct thread lanes[LANES];
};

struct barrier {
    u32 expected, arrived; /* in threads, counted by whole warps; `expected` is 0 for the whole block */
    u32 waiting;           /* a mask of warps */
    u32 voters, votes;
};

struct block {
    struct execution *execution;
    u32 index[3], rank; /* in the grid, and in its cluster */
    struct barrier barriers[BLOCK_BARRIERS];
    u8 *shared;
    struct block *next;
    struct warp warps[];
};

struct execution {
    struct launch launch;
    const struct group *group;
    u32 threads, warps; /* of a block */
    u64 started, resident, instructions;
    struct block *blocks, *spare;
    struct region regions[16]; /* the latest that were used */
    enum fault fault;
    jmp_buf on_fault;
};

extern const struct opcode integer_opcodes[], bit_opcodes[], packed_opcodes[], float_opcodes[], half_opcodes[],
    conversion_opcodes[], access_opcodes[], flow_opcodes[], exchange_opcodes[];

/* disassembler.c */
struct encoding {
    u64 low, high;
};
struct listing {
    u32 position; /* where the instruction stood when it was disassembled, which its targets depend on */
    char text[TEXT_SIZE];
};
bool disassemble(struct region region, u64 pc, struct listing *listing); /* false if it is no instruction */
struct encoding without_schedule(struct encoding bits);
bool relocated_value(struct encoding bits, u64 *value);

/* operands.c */
bool operand_read(char *text, struct operand *o);

/* instructions.c */
const struct instruction *instruction_at(struct warp *w, u64 pc);
void instructions_forget_addresses(void);

/* special.c */
int special_named(const char *name); /* -1 if unknown */
u64 special_value(const struct thread *t, int index);

/* access.c */
enum { LOCAL_SPACE = 1 << 24 }; /* the stack ends at its top */
u64 constant_read(const struct thread *t, const struct operand *o, size_t size);

/* conversions.c */
double real_of(u64 bits, enum modifier type);
u64 bits_of(long double value, enum modifier type);

/* floats.c */
bool compare(const struct thread *t, double a, double b);
double extreme(const struct thread *t, double a, double b, bool least);
double limited(const struct thread *t, double value);

/* warps.c */
void lanes_enter(struct warp *w, u32 lanes, enum state state);
void warp_run(struct warp *w);
bool warp_give_up_converging(struct warp *w);
__attribute__((format(printf, 3, 4), noreturn)) void fault(const struct warp *w, enum fault kind, const char *format,
                                                           ...);
__attribute__((noreturn)) void unsupported(const struct thread *t, const char *what);

static inline const struct launch *launch_of(const struct thread *t)
{
    return &t->warp->block->execution->launch;
}

static inline const struct operand *operand(const struct thread *t, int n)
{
    return &t->now->operands[n];
}

/* Operands' bits, without their signs. */
static inline u32 raw(const struct thread *t, int n)
{
    const struct operand *o = operand(t, n);

    return o->kind == REGISTER ? t->registers[o->index]
                               : (u32)(o->kind == CONSTANT ? constant_read(t, o, 4) : o->value);
}

static inline u64 raw64(const struct thread *t, int n)
{
    const struct operand *o = operand(t, n);

    if (o->kind == REGISTER)
        return (u64)t->registers[o->index + 1] << 32 | t->registers[o->index];
    return o->kind == CONSTANT ? constant_read(t, o, 8) : o->value << (o->is_real ? 32 : 0);
}

/* An adder negates by inverting and carrying one in, so that the negative of zero has 33 bits. */
static inline u64 with_sign(const struct operand *o, u32 value)
{
    return o->negated || o->inverted ? (u64)~value + o->negated : value;
}

static inline u32 get(const struct thread *t, int n)
{
    return (u32)with_sign(operand(t, n), raw(t, n));
}

static inline u64 get64(const struct thread *t, int n)
{
    return operand(t, n)->negated ? -raw64(t, n) : operand(t, n)->inverted ? ~raw64(t, n) : raw64(t, n);
}

static inline double signed_real(const struct operand *o, double value)
{
    value = o->absolute ? __builtin_fabs(value) : value;
    return o->negated ? -value : value;
}

static inline bool holds(const struct thread *t, const struct operand *o)
{
    return (o->kind == REGISTER ? t->registers[o->index] >> 31 : t->predicates >> o->index & 1) != o->inverted;
}

static inline bool test(const struct thread *t, int n)
{
    return holds(t, operand(t, n));
}

static inline void put(struct thread *t, int n, u64 value)
{
    if (operand(t, n)->kind == REGISTER)
        t->registers[operand(t, n)->index] = (u32)value;
}

static inline void put64(struct thread *t, int n, u64 value)
{
    if (operand(t, n)->kind == REGISTER)
        memcpy(&t->registers[operand(t, n)->index], &value, sizeof value);
}

static inline void set(struct thread *t, int n, bool value)
{
    const int index = operand(t, n)->index;

    t->predicates = (t->predicates & ~(1u << index)) | (u32)value << index | 1u << TRUE_PREDICATE;
}

/* A comparison's result is joined with a predicate. */
static inline bool joined(const struct thread *t, bool result, int n)
{
    return HAS(t, OR) ? result || test(t, n) : HAS(t, XOR) ? result != test(t, n) : result && test(t, n);
}

static inline u32 alive(const struct warp *w)
{
    return ~w->in_state[EXITED];
}

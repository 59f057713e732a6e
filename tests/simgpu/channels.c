/* Carries out the command streams that the driver submits: semaphores, copies, and the start of grids. */
#include "simgpu.h"

#include <time.h>

/* clc86f.h */
enum host_method {
    NON_STALL_INTERRUPT = 0x20,
    SEM_ADDR_LO = 0x5c,
    SEM_PAYLOAD_LO = 0x64,
    SEM_EXECUTE = 0x6c,
};
/* clc8b5.h */
enum copy_method {
    COPY_SEMAPHORE = 0x240,
    COPY_PAYLOAD = 0x248,
    COPY_LAUNCH = 0x300,
    COPY_IN = 0x400,
    COPY_OUT = 0x408,
    PITCH_IN = 0x410,
    PITCH_OUT = 0x414,
    COPY_LENGTH = 0x418,
    COPY_LINES = 0x41c,
    REMAP_CONSTANTS = 0x700,
    REMAP_COMPONENTS = 0x708,
};
/* clcbc0.h */
enum compute_method {
    REPORT_PAYLOAD = 0x158,
    REPORT_ADDRESS = 0x160,
    REPORT_EXECUTE = 0x168,
    INLINE_LENGTH = 0x180,
    INLINE_LINES = 0x184,
    INLINE_OUT = 0x188,
    INLINE_PITCH = 0x190,
    INLINE_LAUNCH = 0x1b0,
    INLINE_DATA = 0x1b4,
    SHARED_WINDOW = 0x2a0,
    GRID_ADDRESS = 0x2b4,
    GRID_SIGNAL = 0x2c0,
    INLINE_GRID_ADDRESS = 0x318,
    INLINE_GRID = 0x320,
    INLINE_GRID_LAST = 0x49c,
    LOCAL_WINDOW = 0x7b0,
    OLD_REPORT_ADDRESS = 0x1b00,
    OLD_REPORT_PAYLOAD = 0x1b08,
    OLD_REPORT_EXECUTE = 0x1b0c,
    FILL_COUNT = 0x3800,
    FILL_WORD = 0x3804,
    FETCH_UPPER_ADDRESS = 0x3808,
    FETCH_ARGUMENT = 0x380c,
};
enum { COPY_SUBCHANNEL = 4, USERD_GET = 0x88, USERD_PUT = 0x8c, SET_UPPER_ADDRESS = 4, TIMESTAMP_NS = 32 };
enum header { ASCENDING = 1, REPEATED = 3, IMMEDIATE = 4, ASCEND_ONCE = 5 };

/* Fields of the methods' values, of a method's header and of the ring's entries, as their last and first bits. */
#define SEM_OPERATION 2, 0
#define SEM_IS_WIDE 24, 24
#define SEM_HAS_TIME 25, 25
#define COPY_TRANSFER 1, 0
#define COPY_SEMAPHORE_TYPE 4, 3
#define COPY_INTERRUPT 6, 5
#define COPY_IN_IS_PITCHED 7, 7
#define COPY_OUT_IS_PITCHED 8, 8
#define COPY_HAS_LINES 9, 9
#define COPY_IS_REMAPPED 10, 10
#define COPY_IS_WIDE 27, 27
#define REMAP_LAST_BYTE 17, 16
#define REMAP_LAST_COMPONENT 25, 24
#define REPORT_OPERATION 1, 0
#define REPORT_AWAKENS 2, 2
#define REPORT_STRUCTURE 4, 3
#define REPORT_IS_WIDE 12, 12
#define REPORT_TRAP 14, 13
#define OLD_REPORT_AWAKENS 20, 20
#define OLD_REPORT_IS_SHORT 28, 28
#define GRID_ACTION 3, 0
#define GRID_ADDRESS_SHIFTED_8 40, 0
#define HEADER_METHOD 11, 0
#define HEADER_SUBCHANNEL 15, 13
#define HEADER_COUNT 28, 16
#define HEADER_MODE 31, 29
#define ENTRY_ADDRESS_SHIFTED_2 39, 2
#define ENTRY_UPPER_ADDRESS 24, 8
#define ENTRY_OPCODE 39, 32
#define ENTRY_LENGTH 62, 42

#define VALUE(method) values[(method) / 4]
#define HIGH_FIRST(method) ((u64)VALUE(method) << 32 | VALUE((method) + 4))
#define LOW_FIRST(method) ((u64)VALUE((method) + 4) << 32 | VALUE(method))

static u64 bits(u64 value, int last, int first)
{
    return value >> first & ((2ull << (last - first)) - 1);
}

/* With SIMGPU_IDLE, the clock also runs while the GPU waits for the host. */
static u64 timestamp(void)
{
    struct timespec now;

    if (getenv("SIMGPU_IDLE") && !clock_gettime(CLOCK_MONOTONIC, &now)) {
        const u64 host_ns = (u64)now.tv_sec * 1000000000 + (u64)now.tv_nsec;

        clock_ns = clock_ns < host_ns ? host_ns : clock_ns;
    }
    return clock_ns += TIMESTAMP_NS;
}

void semaphore_release(u64 address, u64 value, bool wide, bool with_time)
{
    u64 *semaphore = gpu_address(address);

    if (with_time)
        semaphore[1] = timestamp();
    if (wide || with_time)
        __atomic_store_n(semaphore, wide ? value : (u32)value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((u32 *)semaphore, (u32)value, __ATOMIC_RELEASE);
}

/* False while the channel has to wait. */
static bool host_semaphore(const u32 *values, u32 how)
{
    enum { EQUAL, RELEASE, AT_LEAST, AT_LEAST_CIRCULAR, AND, NOR, ADD };
    const bool wide = bits(how, SEM_IS_WIDE);
    const u64 address = LOW_FIRST(SEM_ADDR_LO), value = wide ? LOW_FIRST(SEM_PAYLOAD_LO) : VALUE(SEM_PAYLOAD_LO);
    const u64 now = wide ? *(volatile u64 *)gpu_address(address) : *(volatile u32 *)gpu_address(address);

    switch (bits(how, SEM_OPERATION)) {
    case EQUAL:
        return now == value;
    case AT_LEAST:
        return now >= value;
    case AT_LEAST_CIRCULAR:
        return wide ? (s64)(now - value) >= 0 : (s32)(now - value) >= 0;
    case AND:
        return now & value;
    case NOR:
        return (u32) ~(now | value);
    default:
        semaphore_release(address, bits(how, SEM_OPERATION) == ADD ? now + value : value, wide,
                          bits(how, SEM_HAS_TIME));
        return true;
    }
}

/* Four bits for each component choose its source, and the lowest of them one of the two constants. */
static void fill(const u32 *values, u8 *out)
{
    const u32 remap = VALUE(REMAP_COMPONENTS);
    const u64 size = bits(remap, REMAP_LAST_BYTE) + 1, components = bits(remap, REMAP_LAST_COMPONENT) + 1;

    for (u64 i = 0; i < VALUE(COPY_LENGTH) * components; i++)
        memcpy(out + i * size, &VALUE(REMAP_CONSTANTS) + (remap >> 4 * (i % components) & 1), size);
}

static void copy(const u32 *values, u32 how)
{
    enum { WITH_TIME = 2 };
    const u32 lines = bits(how, COPY_HAS_LINES) ? VALUE(COPY_LINES) : 1;

    if (bits(how, COPY_TRANSFER) && bits(how, COPY_HAS_LINES) &&
        (!bits(how, COPY_OUT_IS_PITCHED) || !bits(how, COPY_IN_IS_PITCHED)))
        stop("copies to and from CUDA arrays are not simulated");
    for (u64 line = 0; bits(how, COPY_TRANSFER) && line < lines; line++) {
        u8 *out = gpu_address(HIGH_FIRST(COPY_OUT) + line * VALUE(PITCH_OUT));

        if (bits(how, COPY_IS_REMAPPED))
            fill(values, out);
        else
            memmove(out, gpu_address(HIGH_FIRST(COPY_IN) + line * VALUE(PITCH_IN)), VALUE(COPY_LENGTH));
    }
    if (bits(how, COPY_SEMAPHORE_TYPE))
        semaphore_release(HIGH_FIRST(COPY_SEMAPHORE), LOW_FIRST(COPY_PAYLOAD), bits(how, COPY_IS_WIDE),
                          bits(how, COPY_SEMAPHORE_TYPE) == WITH_TIME);
    if (bits(how, COPY_INTERRUPT))
        interrupt();
}

static void write_inline(struct channel *c, u32 value)
{
    const u32 *values = c->compute, length = VALUE(INLINE_LENGTH);

    for (u32 i = 0; i < sizeof value && c->inline_done < length * VALUE(INLINE_LINES); i++, c->inline_done++) {
        const u64 line = c->inline_done / length, column = c->inline_done % length;

        *(u8 *)gpu_address(HIGH_FIRST(INLINE_OUT) + line * VALUE(INLINE_PITCH) + column) = (u8)(value >> 8 * i);
    }
}

/* The driver's second macro, for small copies from pinned memory, takes an address and a count of words. */
static void fetch(struct channel *c, u32 argument)
{
    const u32 *values = c->compute;

    if (!c->fetch_from)
        c->fetch_from = (u64)VALUE(FETCH_UPPER_ADDRESS) << 32 | argument;
    else
        for (u64 i = 0; i < argument; i++)
            write_inline(c, *(const u32 *)gpu_address(c->fetch_from + i * sizeof(u32)));
}

static void compute(struct channel *c, u32 method, u32 value)
{
    const u32 *values = c->compute;
    const u64 grid = bits(HIGH_FIRST(INLINE_GRID_ADDRESS), GRID_ADDRESS_SHIFTED_8) << 8;

    if (method == INLINE_LAUNCH) {
        c->inline_done = 0;
    } else if (method == INLINE_DATA) {
        write_inline(c, value);
    } else if (method == FILL_WORD) { /* the driver's first macro, for small fills, repeats a word of inline data */
        for (u32 i = 0; i < VALUE(FILL_COUNT); i++)
            write_inline(c, value);
    } else if (method == FETCH_UPPER_ADDRESS) {
        c->fetch_from = 0;
    } else if (method == FETCH_ARGUMENT) {
        fetch(c, value);
    } else if (method > FETCH_ARGUMENT) {
        TRACE(TRACE_OBJECTS, "macro %u ignored\n", (method - FILL_COUNT) / 8);
    } else if (method == SHARED_WINDOW + 4) {
        c->group->shared_window = HIGH_FIRST(SHARED_WINDOW);
    } else if (method == LOCAL_WINDOW + 4) {
        c->group->local_window = HIGH_FIRST(LOCAL_WINDOW);
    } else if (method == OLD_REPORT_EXECUTE) {
        if (!bits(value, REPORT_OPERATION))
            semaphore_release(HIGH_FIRST(OLD_REPORT_ADDRESS), VALUE(OLD_REPORT_PAYLOAD), false,
                              !bits(value, OLD_REPORT_IS_SHORT));
        if (bits(value, OLD_REPORT_AWAKENS))
            interrupt();
    } else if (method == REPORT_EXECUTE) {
        if (!bits(value, REPORT_OPERATION))
            semaphore_release(LOW_FIRST(REPORT_ADDRESS), LOW_FIRST(REPORT_PAYLOAD), bits(value, REPORT_IS_WIDE),
                              !bits(value, REPORT_STRUCTURE));
        if (bits(value, REPORT_AWAKENS) || bits(value, REPORT_TRAP))
            interrupt();
    } else if (method == GRID_SIGNAL) {
        grid_signal(c, (u64)VALUE(GRID_ADDRESS) << 8, (u32)bits(value, GRID_ACTION));
    } else if (method >= INLINE_GRID && method <= INLINE_GRID_LAST && grid) {
        *(u32 *)gpu_address(grid + method - INLINE_GRID) = value;
        if (method == INLINE_GRID_LAST)
            grid_signal(c, grid, GRID_LOAD);
    }
}

/* False if the command must be tried again. */
static bool carry_out(struct channel *c, u32 value)
{
    const u32 method = c->method;

    grids_advance(c);
    if (c->grids)
        return false;
    TRACE(TRACE_COMMANDS, "channel %u.%u: %04x = %08x\n", c->number, c->subchannel, method, value);
    if (method < HOST_METHODS_END) {
        c->host[method / 4] = value;
        if (method == NON_STALL_INTERRUPT)
            interrupt();
        return method != SEM_EXECUTE || host_semaphore(c->host, value);
    }
    if (c->subchannel != COPY_SUBCHANNEL && method < COMPUTE_METHODS_END) {
        c->compute[method / 4] = value;
        compute(c, method, value);
    } else if (method < COPY_METHODS_END) {
        c->copy[method / 4] = value;
        if (method == COPY_LAUNCH)
            copy(c->copy, value);
    }
    return true;
}

static bool run_segment(struct channel *c, const u32 *words, u32 count)
{
    for (; c->word < count; c->word++) {
        const u32 word = words[c->word];

        if (c->left) {
            if (!carry_out(c, word))
                return false;
            c->left--;
            c->method += c->mode == REPEATED ? 0 : 4;
            c->mode = c->mode == ASCEND_ONCE ? REPEATED : c->mode;
            continue;
        }
        c->mode = (u32)bits(word, HEADER_MODE);
        c->subchannel = (u32)bits(word, HEADER_SUBCHANNEL);
        c->method = (u32)bits(word, HEADER_METHOD) * 4;
        if (c->mode == IMMEDIATE && !carry_out(c, (u32)bits(word, HEADER_COUNT)))
            return false;
        if (c->mode == ASCENDING || c->mode == REPEATED || c->mode == ASCEND_ONCE)
            c->left = (u32)bits(word, HEADER_COUNT);
    }
    c->word = 0;
    return true;
}

static bool advance(struct channel *c)
{
    const u32 get = c->get, word = c->word;
    const bool had_grids = c->grids;

    grids_advance(c);
    while (!c->group->fault && c->get != __atomic_load_n((u32 *)(c->userd + USERD_PUT), __ATOMIC_ACQUIRE)) {
        const u64 entry = ((u64 *)gpu_address(c->ring))[c->get];
        const u32 count = (u32)bits(entry, ENTRY_LENGTH);

        if (!count && bits(entry, ENTRY_OPCODE) == SET_UPPER_ADDRESS)
            c->upper_address = bits(entry, ENTRY_UPPER_ADDRESS) << 40;
        if (!run_segment(c, gpu_address(c->upper_address | bits(entry, ENTRY_ADDRESS_SHIFTED_2) << 2), count))
            break;
        *(u32 *)(c->userd + USERD_GET) = c->get = (c->get + 1) % c->entries;
        if (gpu_is_wanted())
            break;
    }
    return had_grids || c->get != get || c->word != word;
}

bool channels_advance(void)
{
    bool busy = false;

    for (const struct object *o = objects; o; o = o->next)
        if (o->channel && !o->channel->group->fault)
            busy |= advance(o->channel);
    return busy;
}

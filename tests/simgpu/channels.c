/* Carries out the command streams that the driver submits: semaphores, copies, and the start of grids. */
#include "simgpu.h"

#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum host_method { /* clc86f.h */
                   NON_STALL_INTERRUPT = 0x20,
                   SEM_ADDR_LO = 0x5c,
                   SEM_ADDR_HI = 0x60,
                   SEM_PAYLOAD_LO = 0x64,
                   SEM_PAYLOAD_HI = 0x68,
                   SEM_EXECUTE = 0x6c,
                   HOST_METHODS_END = 0x100,
};
enum copy_method { /* clc8b5.h */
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
enum compute_method { /* clcbc0.h */
                      REPORT_PAYLOAD = 0x158,
                      REPORT_ADDRESS = 0x160,
                      REPORT_EXECUTE = 0x168,
                      INLINE_LENGTH = 0x180,
                      INLINE_LINES = 0x184,
                      INLINE_OUT = 0x188,
                      INLINE_PITCH = 0x190,
                      INLINE_LAUNCH = 0x1b0,
                      INLINE_DATA = 0x1b4,
                      GRID_ADDRESS = 0x2b4,
                      GRID_SIGNAL = 0x2c0,
                      INLINE_GRID_ADDRESS = 0x318,
                      INLINE_GRID = 0x320,
                      INLINE_GRID_LAST = 0x49c,
                      OLD_REPORT_ADDRESS = 0x1b00,
                      OLD_REPORT_PAYLOAD = 0x1b08,
                      OLD_REPORT_EXECUTE = 0x1b0c,
};
enum { COPY_SUBCHANNEL = 4, USERD_GET = 0x88, USERD_PUT = 0x8c, SET_UPPER_ADDRESS = 4 };
enum header { ASCENDING = 1, REPEATED = 3, IMMEDIATE = 4, ASCEND_ONCE = 5 };

#define VALUE(method) values[(method) / 4]
#define HIGH_FIRST(method) ((u64)VALUE(method) << 32 | VALUE((method) + 4))
#define LOW_FIRST(method) ((u64)VALUE((method) + 4) << 32 | VALUE(method))

u64 clock_ns = 1000000000;

void interrupt(void)
{
    for (int fd = 0; fd < MAX_FDS; fd++)
        if (descriptors[fd].wants_events)
            eventfd_write(fd, 1);
}

void semaphore_release(u64 address, u64 value, bool wide, bool with_time)
{
    u64 *semaphore = gpu_address(address);

    if (with_time && getenv("SIMGPU_IDLE")) { /* the clock also runs while the GPU waits for the host */
        struct timespec now;

        clock_gettime(CLOCK_MONOTONIC, &now);
        if (clock_ns < now.tv_sec * 1000000000ull + now.tv_nsec)
            clock_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
    }
    if (with_time)
        semaphore[1] = clock_ns += 32;
    if (wide || with_time)
        __atomic_store_n(semaphore, wide ? value : (u32)value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((u32 *)semaphore, value, __ATOMIC_RELEASE);
}

/* False while the channel has to wait. */
static bool host_semaphore(const u32 *values, u32 how)
{
    enum { EQUAL, RELEASE, AT_LEAST, AT_LEAST_CIRCULAR, AND, NOR, ADD };
    const bool wide = how >> 24 & 1;
    const u64 address = LOW_FIRST(SEM_ADDR_LO), value = wide ? LOW_FIRST(SEM_PAYLOAD_LO) : VALUE(SEM_PAYLOAD_LO);
    const u64 now = wide ? *(volatile u64 *)gpu_address(address) : *(volatile u32 *)gpu_address(address);

    switch (how & 7) {
    case EQUAL:
        return now == value;
    case AT_LEAST:
        return now >= value;
    case AT_LEAST_CIRCULAR:
        return wide ? (int64_t)(now - value) >= 0 : (int32_t)(now - value) >= 0;
    case AND:
        return now & value;
    case NOR:
        return (u32) ~(now | value);
    }
    semaphore_release(address, (how & 7) == ADD ? now + value : value, wide, how >> 25 & 1);
    return true;
}

static void copy(const u32 *values, u32 how)
{
    const u32 remap = VALUE(REMAP_COMPONENTS), size = (remap >> 16 & 3) + 1, components = (remap >> 24 & 3) + 1;
    const u32 lines = !(how & 3) ? 0 : how >> 9 & 1 ? VALUE(COPY_LINES) : 1;

    for (u64 line = 0; line < lines; line++) {
        u8 *out = gpu_address(HIGH_FIRST(COPY_OUT) + line * VALUE(PITCH_OUT));

        if (!(how >> 10 & 1))
            memmove(out, gpu_address(HIGH_FIRST(COPY_IN) + line * VALUE(PITCH_IN)), VALUE(COPY_LENGTH));
        else /* a fill with the constants */
            for (u64 i = 0; i < (u64)VALUE(COPY_LENGTH) * components; i++)
                memcpy(out + i * size, &VALUE(REMAP_CONSTANTS) + (remap >> 4 * (i % components) & 1), size);
    }
    if (how >> 3 & 3)
        semaphore_release(HIGH_FIRST(COPY_SEMAPHORE), LOW_FIRST(COPY_PAYLOAD), how >> 27 & 1, (how >> 3 & 3) == 2);
    if (how >> 5 & 3)
        interrupt();
}

static void compute(struct channel *c, u32 method, u32 value)
{
    const u32 *values = c->compute, length = VALUE(INLINE_LENGTH);
    const u64 grid = (HIGH_FIRST(INLINE_GRID_ADDRESS) & ((1ull << 41) - 1)) << 8;

    if (method == INLINE_LAUNCH) {
        c->inline_done = 0;
    } else if (method == INLINE_DATA) {
        for (u32 i = 0; i < 4 && c->inline_done < length * VALUE(INLINE_LINES); i++, c->inline_done++)
            *(u8 *)gpu_address(HIGH_FIRST(INLINE_OUT) + c->inline_done / length * (u64)VALUE(INLINE_PITCH) +
                               c->inline_done % length) = value >> 8 * i;
    } else if (method == OLD_REPORT_EXECUTE) {
        if (!(value & 3))
            semaphore_release(HIGH_FIRST(OLD_REPORT_ADDRESS), VALUE(OLD_REPORT_PAYLOAD), false, !(value >> 28 & 1));
        if (value >> 20 & 1)
            interrupt();
    } else if (method == REPORT_EXECUTE) {
        if (!(value & 3))
            semaphore_release(LOW_FIRST(REPORT_ADDRESS), LOW_FIRST(REPORT_PAYLOAD), value >> 12 & 1, !(value >> 3 & 3));
        if (value & 0x6004)
            interrupt();
    } else if (method == GRID_SIGNAL) {
        grid_signal((u64)VALUE(GRID_ADDRESS) << 8, value & 15);
    } else if (method >= INLINE_GRID && method <= INLINE_GRID_LAST && grid) {
        *(u32 *)gpu_address(grid + method - INLINE_GRID) = value;
        if (method == INLINE_GRID_LAST)
            grid_signal(grid, GRID_LOAD);
    }
}

static bool carry_out(struct channel *c, u32 value)
{
    const u32 method = c->method;

    TRACE(3, "simgpu: channel %u.%u: %04x = %08x\n", c->number, c->subchannel, method, value);
    if (method < HOST_METHODS_END) {
        c->host[method / 4] = value;
        if (method == NON_STALL_INTERRUPT)
            interrupt();
        return method != SEM_EXECUTE || host_semaphore(c->host, value);
    }
    if (c->subchannel != COPY_SUBCHANNEL) {
        c->compute[method / 4] = value;
        compute(c, method, value);
    } else if (method < sizeof c->copy) {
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
        c->mode = word >> 29, c->subchannel = word >> 13 & 7, c->method = (word & 0xfff) << 2;
        if (c->mode == IMMEDIATE && !carry_out(c, word >> 16 & 0x1fff))
            return false;
        if (c->mode == ASCENDING || c->mode == REPEATED || c->mode == ASCEND_ONCE)
            c->left = word >> 16 & 0x1fff;
    }
    c->word = 0;
    return true;
}

static bool advance(struct channel *c)
{
    const u32 before = c->get;

    while (c->get != __atomic_load_n((u32 *)(c->userd + USERD_PUT), __ATOMIC_ACQUIRE)) {
        const u64 entry = ((u64 *)gpu_address(c->ring))[c->get];
        const u32 count = entry >> 42 & 0x1fffff;

        if (!count && (u8)(entry >> 32) == SET_UPPER_ADDRESS)
            c->upper_address = (entry & 0x1ffff00) << 32;
        if (!run_segment(c, gpu_address(c->upper_address | (entry & 0xfffffffffc)), count))
            break;
        *(u32 *)(c->userd + USERD_GET) = c->get = (c->get + 1) % c->entries;
    }
    return c->get != before;
}

void *run_channels(void *unused)
{
    for (;;) {
        bool busy = false;

        pthread_mutex_lock(&gpu_lock);
        for (const struct object *o = objects; o; o = o->next)
            busy |= o->channel && advance(o->channel);
        pthread_mutex_unlock(&gpu_lock);
        if (!busy)
            usleep(50);
    }
    return unused;
}

/* Launch descriptors (QMDs): when one starts, what it would run, and what it signals. No instruction is executed. */
#include "simgpu.h"

#include <fcntl.h>
#include <search.h>
#include <unistd.h>

/* First bits of the fields, from clcbc0qmd.h (version 4) and clcec0qmd.h (version 5). */
static const struct layout {
    int type, waits, needs_schedule, releases, semaphore[3], dependents, dependent_step, dependent_address;
    int program, program_shift, grid, block, registers, barriers, shared, shared_shift, stack, stack_shift;
    int banks_valid, banks;
} version_4 = {23,  0, 30,  320, {640, 768, 896}, 368, 5, 448, 1216, 0, 1024, 1152, 1200, 1211, 584, 0,
               544, 0, 416, 1536},
  version_5 = {151,  128, 158,  288, {480, 768, 896}, 336, 8, 384, 1024, 4, 1248, 1088, 1128, 1137, 1152, 7,
               1200, 4,   1856, 1344};

#define LAYOUT (chip->sm >= 120 ? &version_5 : &version_4)

struct waiting {
    u64 address;
    bool loaded, needs_schedule;
    int waits;
};

static u64 field(const u32 *qmd, int first, int width)
{
    u64 value = 0;

    for (int i = 0; i < width; i++)
        value |= (u64)(qmd[(first + i) / 32] >> (first + i) % 32 & 1) << i;
    return value;
}

/* A kernel ends with a branch to itself. Gives 0 if none is found. */
static size_t code_size(const u64 *code)
{
    for (size_t i = 0; code[i] && i < 1 << 20; i += 2)
        if (code[i] == 0xfffffffc00fc7947)
            return 8 * i + 16;
    return 0;
}

/* Keeps the bytes in the log directory, and returns their hash, which names the file. */
static u64 keep(int directory, const u8 *bytes, size_t size)
{
    u64 hash = 0xcbf29ce484222325;
    char name[17];

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * 0x100000001b3;
    sprintf(name, "%016lx", hash);

    const int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (fd >= 0 && (write(fd, bytes, size) < 0 || close(fd)))
        abort();
    return hash;
}

static void record(const u32 *qmd, const void *code, size_t size)
{
    const struct layout *l = LAYOUT;
    static int directory = -1;
    static FILE *log;

    if (!log && getenv("SIMGPU_LOG")) {
        directory = open(getenv("SIMGPU_LOG"), O_DIRECTORY | O_CLOEXEC);
        log = fdopen(openat(directory, "launches.jsonl", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644), "a");
    }
    if (!log)
        return;
    fprintf(log, "{\"code\": \"%016lx\", \"size\": %zu, \"grid\": [%lu, %lu, %lu], \"block\": [%lu, %lu, %lu], ",
            keep(directory, code, size), size, field(qmd, l->grid, 32), field(qmd, l->grid + 32, 16),
            field(qmd, l->grid + 64, 16), field(qmd, l->block, 16), field(qmd, l->block + 16, 16),
            field(qmd, l->block + 32, 8));
    fprintf(log, "\"registers\": %lu, \"barriers\": %lu, \"shared\": %lu, \"stack\": %lu, \"banks\": {",
            field(qmd, l->registers, 9), field(qmd, l->barriers, 5),
            field(qmd, l->shared, 18 - l->shared_shift) << l->shared_shift,
            field(qmd, l->stack, l->stack_shift ? 16 : 24) << l->stack_shift);
    for (int bank = 0, listed = 0; bank <= 4 && getenv("SIMGPU_BANKS"); bank++)
        if (strchr(getenv("SIMGPU_BANKS"), '0' + bank) && field(qmd, l->banks_valid + 4 * bank, 1))
            fprintf(log, "%s\"%d\": \"%016lx\"", listed++ ? ", " : "", bank,
                    keep(directory, gpu_address(field(qmd, l->banks + 64 * bank, 51) << 6),
                         field(qmd, l->banks + 64 * bank + 51, 13) << 4));
    fputs("}", log);
    if (getenv("SIMGPU_QMD")) {
        fputs(", \"qmd\": \"", log);
        for (int i = 0; i < 96; i++)
            fprintf(log, "%08x", qmd[i]);
        fputs("\"", log);
    }
    fputs("}\n", log);
    fflush(log);
}

static void release(const u32 *qmd, int flags, int semaphore)
{
    enum { ADD, MIN, MAX, INCREMENT, DECREMENT };
    const bool wide = field(qmd, flags + 12, 1);
    const u64 address = field(qmd, semaphore, 57);
    const u64 now = wide ? *(u64 *)gpu_address(address) : *(u32 *)gpu_address(address);
    u64 value = field(qmd, semaphore + 64, wide ? 64 : 32);

    if (field(qmd, flags + 4, 1))
        switch (field(qmd, flags + 5, 3)) {
        case ADD:
            value += now;
            break;
        case MIN:
            value = now < value ? now : value;
            break;
        case MAX:
            value = now > value ? now : value;
            break;
        case INCREMENT:
            value = now >= value ? 0 : now + 1;
            break;
        case DECREMENT:
            value = !now || now > value ? value : now - 1;
            break;
        }
    semaphore_release(address, value, wide, !field(qmd, flags + 1, 2));
    if (field(qmd, flags + 10, 2))
        interrupt();
}

/* The driver copies aligned words between device buffers with this kernel: (to, from, words). Known by 595.45's bytes.
 */
static void copy_words(const u32 *qmd, const u8 *code, size_t size)
{
    u64 hash = 0xcbf29ce484222325;

    for (size_t i = 0; i < size && size < 512; i++)
        hash = (hash ^ code[i]) * 0x100000001b3;
    if (hash != 0x952b73f04d218c17 && hash != 0x3d4b7cb5c92d4536 && hash != 0xbc6a58e606a9bcf4)
        return;

    const u64 *parameters = gpu_address((field(qmd, LAYOUT->banks, 51) << 6) + (chip->sm >= 100 ? 0x380 : 0x210));
    memmove(gpu_address(parameters[0]), gpu_address(parameters[1]), 4 * parameters[2]);
}

static void run(const u32 *qmd)
{
    static const u32 signals[8] = {[1] = GRID_SCHEDULE, [3] = GRID_LOAD, [4] = GRID_DECREMENT};
    static unsigned seed;
    const struct layout *l = LAYOUT;

    if (field(qmd, l->type, 3) > 1 && field(qmd, l->grid, 32)) { /* the others are queues and empty grids */
        const u64 *code = gpu_address(field(qmd, l->program, 57 - l->program_shift) << l->program_shift);
        const size_t size = code_size(code);

        record(qmd, code, size);
        copy_words(qmd, (const u8 *)code, size);
        clock_ns += size * (98 + rand_r(&seed) % 5); /* a kernel takes 100 ns a byte, give or take 2% */
    }
    for (int i = 0; i < 3; i++)
        if (field(qmd, l->releases + 16 * i, 1))
            release(qmd, l->releases + 16 * i, l->semaphore[i]);
    for (int i = 0; i < 2; i++) {
        const int flags = l->dependents + l->dependent_step * i;

        if (field(qmd, flags, 1))
            grid_signal(field(qmd, l->dependent_address + 32 * i, 32) << 8, signals[field(qmd, flags + 1, 3)]);
    }
}

static int by_address(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(u64));
}

void grid_signal(u64 address, u32 signal)
{
    enum { PREFETCH_SCHEDULE = 9, PREFETCH_LOAD = 10, LOAD_AND_HOLD = 11, INCREMENT = 12 };
    static void *known;
    const u32 *qmd = gpu_address(address);
    const bool loads = signal == GRID_LOAD || signal == PREFETCH_LOAD || signal == LOAD_AND_HOLD;
    const bool schedules = signal == GRID_SCHEDULE || signal == PREFETCH_SCHEDULE;

    TRACE(2, "simgpu: grid %lx (type %lu, waits %lu, needs a schedule %lu) gets signal %u\n", address,
          field(qmd, LAYOUT->type, 3), field(qmd, LAYOUT->waits, 16), field(qmd, LAYOUT->needs_schedule, 1), signal);
    if (!loads && !schedules && signal != GRID_DECREMENT && signal != INCREMENT)
        return;

    struct waiting **found = tfind(&address, &known, by_address), *w = found ? *found : calloc(1, sizeof *w);
    if (loads || !w->loaded)
        *w = (struct waiting){address, true, signal == LOAD_AND_HOLD || field(qmd, LAYOUT->needs_schedule, 1),
                              field(qmd, LAYOUT->waits, 16)};
    if (!found)
        tsearch(w, &known, by_address);
    w->waits += (signal == INCREMENT) - (signal == GRID_DECREMENT);
    w->needs_schedule &= !schedules && signal != GRID_DECREMENT; /* the last decrement schedules it */
    if (!w->waits && !w->needs_schedule) {
        w->loaded = false;
        run(qmd);
    }
}

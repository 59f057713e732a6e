/* When a grid starts, how long it takes, and when it is done. */
#include "simgpu.h"

#include <search.h>

enum { PREFETCH_SCHEDULE = 9, PREFETCH_LOAD = 10, LOAD_AND_HOLD = 11, GRID_INCREMENT = 12 }; /* further signals */
enum { LAUNCH_NS = 1000, NS_PER_BYTE = 100, NOISE_PERCENT = 2 };

/* A descriptor that has had a signal. */
struct known {
    u64 address;
    bool loaded;
    struct dependence dependence;
};

struct grid {
    u32 qmd[DESCRIPTOR_WORDS]; /* a copy, since the driver may write the next launch over it */
    struct launch launch;
    struct execution *execution;
    struct grid *next;
};

static void spend(u64 ns)
{
    static unsigned seed;

    clock_ns += ns * (u64)(100 - NOISE_PERCENT + rand_r(&seed) % (2 * NOISE_PERCENT + 1)) / 100;
}

/*
 * Programs need their copies even when nothing is executed. The driver's kernel that copies aligned words is known by
 * its hash.
 */
static void imitate_copy(const struct launch *launch, size_t size)
{
    enum { LARGEST = 512 };
    static const u64 hashes[] = {0x952b73f04d218c17, 0x3d4b7cb5c92d4536, 0xbc6a58e606a9bcf4}; /* of 595.45.04 */
    const u64 hash = size < LARGEST ? hash_of(gpu_address(launch->kernel), size) : 0;

    for (size_t i = 0; i < COUNT(hashes); i++) {
        if (hash == hashes[i]) {
            const struct {
                u64 to, from, words;
            } *parameters = (const void *)(launch->banks[0].bytes + chip->parameters_at);

            memmove(gpu_address(parameters->to), gpu_address(parameters->from), sizeof(u32) * parameters->words);
        }
    }
}

/* False until the grid is done. */
static bool run(struct channel *c, struct grid *g)
{
    if (!g->execution) {
        if (!descriptor_launch(g->qmd, &g->launch))
            return true;
        log_launch(&g->launch, g->qmd);
    }
    if (!executes) {
        const size_t size = code_size(g->launch.kernel);

        imitate_copy(&g->launch, size);
        spend(size * NS_PER_BYTE);
        return true;
    }
    if (!g->execution)
        g->execution = execution_start(&g->launch, c->group);

    const struct progress progress = execution_continue(g->execution);
    if (progress.fault)
        fault_raise(c->group, progress.fault);
    if (progress.finished)
        spend(LAUNCH_NS + progress.instructions * NS_PER_INSTRUCTION);
    return progress.finished;
}

static void drop_first(struct channel *c)
{
    struct grid *g = c->grids;

    c->grids = g->next;
    execution_free(g->execution);
    free(g);
}

/* A long grid gives way to other channels and to the host, either of which it may be waiting for. */
void grids_advance(struct channel *c)
{
    while (c->grids && !c->group->fault && run(c, c->grids)) {
        descriptor_complete(c, c->grids->qmd);
        drop_first(c);
    }
}

void grids_drop(struct channel *c)
{
    while (c->grids)
        drop_first(c);
}

static void enqueue(struct channel *c, const u32 *qmd)
{
    struct grid *g = allocate(sizeof *g);

    memcpy(g->qmd, qmd, sizeof g->qmd);
    *(c->grids ? &c->last_grid->next : &c->grids) = g;
    c->last_grid = g;
}

static int by_address(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(u64));
}

static struct known *known_at(u64 address)
{
    static void *tree;
    struct known **found = tfind(&address, &tree, by_address);

    if (!found) {
        struct known *made = allocate(sizeof *made);

        made->address = address;
        if (!(found = tsearch(made, &tree, by_address)))
            stop("out of memory");
    }
    return *found;
}

void grid_signal(struct channel *c, u64 address, u32 signal)
{
    const bool loads = signal == GRID_LOAD || signal == PREFETCH_LOAD || signal == LOAD_AND_HOLD;
    const bool schedules = signal == GRID_SCHEDULE || signal == PREFETCH_SCHEDULE;

    TRACE(TRACE_GRIDS, "grid %lx gets signal %u\n", address, signal);
    if (!loads && !schedules && signal != GRID_DECREMENT && signal != GRID_INCREMENT)
        return;

    const u32 *qmd = gpu_address(address);
    struct known *k = known_at(address);
    if (loads || !k->loaded) {
        k->loaded = true;
        k->dependence = descriptor_dependence(qmd);
        k->dependence.needs_schedule |= signal == LOAD_AND_HOLD;
    }
    k->dependence.waits += (signal == GRID_INCREMENT) - (signal == GRID_DECREMENT);
    k->dependence.needs_schedule &= !schedules && signal != GRID_DECREMENT; /* the last decrement schedules it */
    if (!k->dependence.waits && !k->dependence.needs_schedule) {
        k->loaded = false;
        enqueue(c, qmd);
    }
}

#include "graphs/twins.h"

#include "base/clock.h"
#include "driver/driver.h"
#include "graphs/privates.h"
#include "host/process.h"
#include "report/log.h"
#include "swap/arms.h"
#include "timing/draw.h"

#include <stdlib.h>
#include <utlist.h>

/* The driver does not say what an executable takes. Large models' take some 10 kB for each node. */
#define BYTES_PER_NODE ((size_t)10 << 10)
#define BYTES_PER_TWIN ((size_t)64 << 10)
#define BUDGET ((size_t)256 << 20)
#define STILL_IN_USE_NS MILLISECONDS(1000)

static _Atomic size_t bytes_in_use;

static bool needs_image(const struct choice *choice)
{
    return choice->runs || choice->second->constants.count;
}

/* Without constants to copy, all candidates share the original's twin. */
static uint64_t key_of(const struct recipe *recipe)
{
    uint64_t key = (uint64_t)recipe->times_all << 1 | recipe->times_choices;

    for (const struct choice *c = recipe->choices.items; c && c < recipe->choices.items + recipe->choices.count; c++)
        key = draw_bits(key + c->runs, needs_image(c) ? c->image->serial : (uintptr_t)c->image->kernel);
    return key;
}

/* A launch that is under way is not harmed: the driver frees it afterwards. */
static void uninstantiate(struct twin *twin)
{
    if (twin->handle)
        DRIVER(cuGraphExecDestroy)(twin->handle);
    if (twin->draft.graph)
        DRIVER(cuGraphDestroy)(twin->draft.graph);
    arena_release(&twin->arena);
    bytes_in_use -= twin->bytes;
    twin->bytes = 0;
    twin->handle = NULL;
    twin->draft = (struct draft){0};
}

static void drop(struct executable *executable, struct twin *twin)
{
    LL_DELETE(executable->twins, twin);
    uninstantiate(twin);
    for (size_t i = 0; i < twin->image_count; i++)
        second_image_release(twin->images[i]);
    free(twin);
}

struct eviction {
    const struct twin *spared;
    int64_t oldest;
};

static void find_oldest(struct executable *executable, void *argument)
{
    struct eviction *eviction = argument;

    for (const struct twin *twin = executable->twins; twin; twin = twin->next)
        if (twin != eviction->spared && twin->last_used < eviction->oldest)
            eviction->oldest = twin->last_used;
}

static void drop_oldest(struct executable *executable, void *argument)
{
    const struct eviction *eviction = argument;

    for (struct twin *twin = executable->twins, *next; twin; twin = next) {
        next = twin->next;
        if (twin != eviction->spared && twin->last_used <= eviction->oldest)
            drop(executable, twin);
    }
    /* Without `live`, a launch never loads a module. */
    if (!executable->twins && process_if_started()->live)
        privates_drop(executable);
}

static bool make_room(struct executable *executable, struct twin *twin, size_t bytes, struct error *err)
{
    twin->bytes = bytes;
    bytes_in_use += bytes;
    while (bytes_in_use > BUDGET) {
        struct eviction eviction = {twin, INT64_MAX};

        find_oldest(executable, &eviction);
        executables_visit(find_oldest, &eviction, false);
        if (bytes > BUDGET || eviction.oldest == INT64_MAX)
            return refuse(err, "a twin of it would pass the limit of %zu MiB for all twins", BUDGET >> 20);
        if (clock_ns(CLOCK_MONOTONIC) - eviction.oldest < STILL_IN_USE_NS)
            say_once(LOG_WARN,
                     "the twins of CUDA graphs pass their limit of %zu MiB, so some are made again and again, which "
                     "slows the host",
                     BUDGET >> 20);
        drop_oldest(executable, &eviction);
        executables_visit(drop_oldest, &eviction, false);
    }
    return true;
}

struct making {
    struct executable *executable;
    const struct recipe *recipe;
    struct draft draft;
};

static bool make_draft(struct arena *arena, void *context, struct error *err)
{
    struct making *m = context;

    return draft_make(arena, m->executable, m->recipe, &m->draft, err);
}

static bool instantiate(struct executable *executable, struct twin *twin, struct error *err)
{
    const struct outline *outline = &twin->draft.outline;
    CUgraphExec handle;

    if (!make_room(executable, twin, BYTES_PER_TWIN + BYTES_PER_NODE * twin->draft.node_count, err) ||
        !driver_accepts(
            DRIVER(cuGraphInstantiateWithFlags)(&handle, twin->draft.graph,
                                                executable->flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY),
            "the instantiation of a twin", err))
        return false;
    twin->handle = handle;
    for (size_t i = 0; i < outline->nodes.count; i++)
        if (executable->nodes[i].disabled &&
            !driver_accepts(DRIVER(cuGraphNodeSetEnabled)(handle, outline->nodes.items[i].node, 0),
                            "the disabling of a twin's node", err))
            return false;
    return true;
}

/* An update is several times as quick as an instantiation, which matters to a program that updates at every step. */
static bool bring_up_to_date(struct executable *executable, const struct recipe *recipe, struct twin *twin,
                             struct error *err)
{
    struct making m = {executable, .recipe = recipe};
    struct arena arena = {0};
    CUgraphExecUpdateResultInfo unused;
    const bool drafted = arena_run(&arena, make_draft, &m, err);

    if (drafted && !(twin->handle && m.draft.layout == twin->draft.layout &&
                     DRIVER(cuGraphExecUpdate_v2)(twin->handle, m.draft.graph, &unused) == CUDA_SUCCESS)) {
        uninstantiate(twin);
        twin->arena = arena;
        twin->draft = m.draft;
        return instantiate(executable, twin, err);
    }
    if (m.draft.graph)
        DRIVER(cuGraphDestroy)(m.draft.graph);
    arena_release(&arena);
    return drafted;
}

static bool make_event(CUevent *event, unsigned flags, struct error *err)
{
    CUevent made;

    if (!*event && driver_accepts(DRIVER(cuEventCreate)(&made, flags), "the making of an event", err))
        *event = made;
    return *event;
}

bool twins_make_events(struct executable *executable, struct error *err)
{
    return make_event(&executable->spare_event, CU_EVENT_DEFAULT, err) &&
           make_event(&executable->twin_ended, CU_EVENT_DISABLE_TIMING, err);
}

static struct twin *add_twin(struct executable *executable, const struct recipe *recipe, uint64_t key,
                             struct error *err)
{
    struct twin *twin = calloc(1, sizeof *twin + recipe->choices.count * sizeof(struct second_image *));

    if (!twin) {
        error_set(err, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    twin->key = key;
    LL_PREPEND(executable->twins, twin);
    for (size_t i = 0; i < recipe->choices.count; i++)
        if (needs_image(&recipe->choices.items[i])) {
            twin->images[twin->image_count++] = recipe->choices.items[i].image;
            recipe->choices.items[i].image->references++;
        }
    if (twins_make_events(executable, err))
        return twin;
    drop(executable, twin);
    return NULL;
}

struct twin *twin_for(struct executable *executable, const struct recipe *recipe, CUstream stream, struct error *err)
{
    const uint64_t key = key_of(recipe);
    struct twin *twin;

    LL_SEARCH_SCALAR(executable->twins, twin, key, key);
    if (!twin && !(twin = add_twin(executable, recipe, key, err)))
        return NULL;
    twin->last_used = clock_ns(CLOCK_MONOTONIC);
    if (twin->handle && twin->version == executable->version)
        return twin;
    twin->version = executable->version;
    if (bring_up_to_date(executable, recipe, twin, err) &&
        driver_accepts(DRIVER(cuGraphUpload)(twin->handle, stream), "the upload of a twin", err))
        return twin;
    drop(executable, twin);
    return NULL;
}

static bool is_current(const struct second_image *image, const void *unused)
{
    struct arms *arms = arms_acquire(image->kernel);
    bool found = false;

    (void)unused;
    for (size_t i = 0; arms && i < arms->count; i++)
        found |= arms->items[i].image == image;
    arms_release(arms);
    return found;
}

void twins_drop_replaced(struct executable *executable)
{
    /* In this order, since an image that has stopped running never runs again. */
    privates_keep_only(executable, is_current, NULL);
    for (struct twin *twin = executable->twins, *next; twin; twin = next) {
        bool current = true;

        next = twin->next;
        for (size_t i = 0; i < twin->image_count; i++)
            current &= is_current(twin->images[i], NULL);
        if (!current)
            drop(executable, twin);
    }
}

static bool lies_elsewhere(const struct second_image *image, const void *module)
{
    return image->kernel->module != module;
}

void twins_leave_module(struct executable *executable, const struct module *module)
{
    for (struct twin *twin = executable->twins, *next; twin; twin = next) {
        next = twin->next;
        if (twin->version != executable->version)
            drop(executable, twin);
    }
    privates_keep_only(executable, lies_elsewhere, module);
}

void twins_drop(struct executable *executable)
{
    while (executable->twins)
        drop(executable, executable->twins);
    privates_drop(executable);
}

void twins_drop_events(struct executable *executable)
{
    if (executable->spare_event)
        DRIVER(cuEventDestroy_v2)(executable->spare_event);
    if (executable->twin_ended)
        DRIVER(cuEventDestroy_v2)(executable->twin_ended);
    executable->spare_event = executable->twin_ended = NULL;
    executable->last_was_twin = false;
}

/* The entry points that the table of hooks gives. */
#include "hooks/hooks.h"
#include "hooks/look_up.h"
#include "launch/launch.h"

#include <stdatomic.h>

/*
 * Another preload may export the same name, and find "the real one" by a look-up that we answer. With one wrapper for
 * both routes the two of us would call each other for ever.
 */
static void *_Atomic linked[HOOK_COUNT];
static void *_Atomic looked_up[HOOK_COUNT];

void *hook_next(enum hook_id id)
{
    void *next = atomic_load_explicit(&linked[id], memory_order_relaxed);

    if (next)
        return next;
    next = next_definition(hooks[id].symbol);
    atomic_store_explicit(&linked[id], next, memory_order_relaxed);
    return next;
}

void *hook_export(enum hook_id id)
{
    static void *_Atomic exports[HOOK_COUNT];

    if (!exports[id])
        exports[id] = driver_export(hooks[id].symbol);
    return exports[id];
}

void *hook_wrapper_for(enum hook_id id, void *real)
{
    if (real == hook_next(id))
        return hooks[id].exported;
    atomic_store_explicit(&looked_up[id], real, memory_order_relaxed);
    return hooks[id].detour;
}

/* The first call has a function of its own, so that later ones need save no register. */
#define DEFINE_WRAPPERS(symbol, name, version, streams, handler, SIGNATURE)                                       \
    __attribute__((noinline, cold)) static CUresult first_##symbol(SIGNATURE(DECLARED))                           \
    {                                                                                                             \
        void *next = hook_next(HOOK_##symbol);                                                                    \
        return next ? handler(next, SIGNATURE(PASSED)) : CUDA_ERROR_NOT_INITIALIZED;                              \
    }                                                                                                             \
    __attribute__((visibility("default"))) CUresult symbol(SIGNATURE(DECLARED));                                  \
    CUresult symbol(SIGNATURE(DECLARED))                                                                          \
    {                                                                                                             \
        void *next = atomic_load_explicit(&linked[HOOK_##symbol], memory_order_relaxed);                          \
        return next ? handler(next, SIGNATURE(PASSED)) : first_##symbol(SIGNATURE(PASSED));                       \
    }                                                                                                             \
    static CUresult detour_##symbol(SIGNATURE(DECLARED))                                                          \
    {                                                                                                             \
        return handler(atomic_load_explicit(&looked_up[HOOK_##symbol], memory_order_relaxed), SIGNATURE(PASSED)); \
    }

#define POSITIONAL_SHAPE                                              \
    {                                                                 \
        {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared \
    }
#define FIELDS_OF_LAUNCH POSITIONAL_SHAPE, function, stream, .parameters = parameters, .extra = extra
#define FIELDS_OF_COOPERATIVE POSITIONAL_SHAPE, function, stream, .parameters = parameters
#define FIELDS_OF_LAUNCH_EX                                     \
    {{config->gridDimX, config->gridDimY, config->gridDimZ},    \
     {config->blockDimX, config->blockDimY, config->blockDimZ}, \
     config->sharedMemBytes},                                   \
        function, config->hStream, .parameters = parameters, .extra = extra, .config = config

#define READABLE_LAUNCH true
#define READABLE_COOPERATIVE true
#define READABLE_LAUNCH_EX config

#define SIZES_OF_LAUNCH 0, block_x, block_y, block_z, shared
#define SIZES_OF_COOPERATIVE (uint64_t) grid_x *grid_y *grid_z, block_x, block_y, block_z, shared
#define SIZES_OF_LAUNCH_EX                                                                                   \
    (uint64_t) config->gridDimX * config->gridDimY * config->gridDimZ, config->blockDimX, config->blockDimY, \
        config->blockDimZ, config->sharedMemBytes

#define DEFINE_LAUNCH_ROUTE(entry, nexts, symbol, streams, form, SIGNATURE)                              \
    __attribute__((noinline, no_stack_protector)) static CUresult watched_##entry(SIGNATURE(DECLARED))   \
    {                                                                                                    \
        void *next = atomic_load_explicit(&nexts[HOOK_##symbol], memory_order_relaxed);                  \
        if (!next && !(next = hook_next(HOOK_##symbol)))                                                 \
            return CUDA_ERROR_NOT_INITIALIZED;                                                           \
        if (!READABLE_##SIGNATURE)                                                                       \
            return FORWARD(SIGNATURE);                                                                   \
        return launch_watched(                                                                           \
            &(struct launch){next, form, FIELDS_OF_##SIGNATURE, .per_thread = (streams) == PER_THREAD}); \
    }                                                                                                    \
    __attribute__((no_stack_protector)) CUresult entry(SIGNATURE(DECLARED))                              \
    {                                                                                                    \
        void *next = atomic_load_explicit(&nexts[HOOK_##symbol], memory_order_relaxed);                  \
        if (__builtin_expect(!next || atomic_load_explicit(&launch_watchers, memory_order_relaxed), 0))  \
            return watched_##entry(SIGNATURE(PASSED));                                                   \
        const CUresult result = FORWARD(SIGNATURE);                                                      \
        return result == CUDA_SUCCESS || !READABLE_##SIGNATURE                                           \
                   ? result                                                                              \
                   : launch_failed(result, function, SIZES_OF_##SIGNATURE);                              \
    }

#define DEFINE_LAUNCH_WRAPPERS(symbol, name, version, streams, form, SIGNATURE)  \
    __attribute__((visibility("default"))) CUresult symbol(SIGNATURE(DECLARED)); \
    static CUresult detour_##symbol(SIGNATURE(DECLARED));                        \
    DEFINE_LAUNCH_ROUTE(symbol, linked, symbol, streams, form, SIGNATURE)        \
    DEFINE_LAUNCH_ROUTE(detour_##symbol, looked_up, symbol, streams, form, SIGNATURE)

// NOLINTBEGIN(readability-redundant-declaration)
HANDLED_HOOKS(DEFINE_WRAPPERS)
LAUNCH_HOOKS(DEFINE_LAUNCH_WRAPPERS)
// NOLINTEND(readability-redundant-declaration)

#define DESCRIBE(symbol, name, version, streams, ...) {#symbol, name, version, streams, symbol, detour_##symbol},
const struct hook hooks[HOOK_COUNT] = {HOOKS(DESCRIBE)};

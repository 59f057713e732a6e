/* The entry points that the table of hooks gives. */
#include "hooks.h"
#include "look_up.h"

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

HOOKS(DEFINE_WRAPPERS) // NOLINT(readability-redundant-declaration,readability-inconsistent-declaration-parameter-name)

#define DESCRIBE(symbol, name, version, streams, ...) {#symbol, name, version, streams, symbol, detour_##symbol},
const struct hook hooks[HOOK_COUNT] = {HOOKS(DESCRIBE)};

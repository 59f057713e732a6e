#include "hooks/hooks.h"

#include "host/symbols.h"
#include "replacements/bypass.h"

#include <stdatomic.h>

#define DESCRIBE(symbol, name, version, streams, ...) {#symbol, name, version, streams},
const struct hook hooks[HOOK_COUNT] = {HOOKS(DESCRIBE)};

static void *_Atomic looked_up[HOOK_COUNT];

static void *find_once(void *_Atomic *known, void *(*find)(const char *name), enum hook_id id)
{
    void *found = atomic_load_explicit(known, memory_order_relaxed);

    if (!found && (found = find(hooks[id].symbol)))
        atomic_store_explicit(known, found, memory_order_relaxed);
    return found;
}

void *hook_next(enum hook_id id)
{
    static void *_Atomic nexts[HOOK_COUNT];

    return find_once(&nexts[id], next_definition, id);
}

void *hook_export(enum hook_id id)
{
    static void *_Atomic exports[HOOK_COUNT];

    return find_once(&exports[id], driver_export, id);
}

void *hook_wrapper_for(enum hook_id id, const struct wrappers *own, void *real)
{
    bypass_note_look_up();
    if (real == hook_next(id))
        return own->exported;
    atomic_store_explicit(&looked_up[id], real, memory_order_relaxed);
    return own->detour;
}

void *hook_looked_up(enum hook_id id)
{
    return atomic_load_explicit(&looked_up[id], memory_order_relaxed);
}

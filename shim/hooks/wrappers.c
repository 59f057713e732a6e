/* The entry points that the table of hooks gives. */
#include "hooks/wrappers.h"

#include "base/text.h"
#include "hooks/proc_address.h"
#include "replacements/bypass.h"

#define DEFINE_WRAPPERS(symbol, name, version, streams, handler, SIGNATURE)                                        \
    __attribute__((visibility("default"))) CUresult symbol(SIGNATURE(DECLARED));                                   \
    CUresult symbol(SIGNATURE(DECLARED))                                                                           \
    {                                                                                                              \
        const struct route route = {hook_next(HOOK_##symbol), (streams) == PER_THREAD};                            \
        return route.next ? handler(route, SIGNATURE(PASSED)) : CUDA_ERROR_NOT_INITIALIZED;                        \
    }                                                                                                              \
    static CUresult detour_##symbol(SIGNATURE(DECLARED))                                                           \
    {                                                                                                              \
        return handler((struct route){hook_looked_up(HOOK_##symbol), (streams) == PER_THREAD}, SIGNATURE(PASSED)); \
    }

HOOKS(DEFINE_WRAPPERS) // NOLINT(readability-redundant-declaration)

#define LIST_WRAPPERS(symbol, ...) {symbol, detour_##symbol},
const struct wrappers wrappers[HOOK_COUNT] = {HOOKS(LIST_WRAPPERS)};

CUresult on_look_up_v1(HANDLER(LOOK_UP_V1))
{
    const CUresult result = FORWARD(LOOK_UP_V1);

    if (name && text_equal(name, "cuGetExportTable"))
        bypass_note_old_look_up();
    if (result == CUDA_SUCCESS && found && *found)
        proc_address_substitute(wrappers, name, found, version, flags);
    return result;
}

CUresult on_look_up_v2(HANDLER(LOOK_UP_V2))
{
    const CUresult result = FORWARD(LOOK_UP_V2);

    if (result == CUDA_SUCCESS && found && *found)
        proc_address_substitute(wrappers, name, found, version, flags);
    return result;
}

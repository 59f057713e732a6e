/*
 * The hooks of primary contexts. The driver does not say which release will be the last, and by the time it has been,
 * another thread may have the same handle again. So we count the retains, the runtime's among them.
 */
#include "driver/driver.h"
#include "hooks/hooks.h"
#include "life/endings.h"
#include "registry/contexts.h"
#include "swap/ahead.h"

#define COUNTED_DEVICES 64

/* LOCK_RETAINS. */
struct primary {
    unsigned retains;      /* a reset leaves them, as it does in the driver */
    unsigned begun, ended; /* calls that retain or release it */
    bool has_unseen_user;
};

/* For a device past those, every release may be the last. */
static struct primary *primary_of(CUdevice device, struct primary *uncounted)
{
    static struct primary primaries[COUNTED_DEVICES];

    return device >= 0 && device < COUNTED_DEVICES ? &primaries[device] : uncounted;
}

/* NULL if it is not active: asking would create it. */
static CUcontext primary_context(CUdevice device)
{
    unsigned flags;
    int active = 0;
    CUcontext context = NULL;

    if (!contexts_exist() || DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active) != CUDA_SUCCESS || !active ||
        DRIVER(cuDevicePrimaryCtxRetain)(&context, device) != CUDA_SUCCESS)
        return NULL;
    DRIVER(cuDevicePrimaryCtxRelease_v2)(device);
    return context;
}

CUresult on_primary_retain(HANDLER(RETAIN))
{
    struct primary uncounted = {0}, *primary = primary_of(device, &uncounted);

    lock_take(LOCK_RETAINS);
    primary->begun++;
    lock_drop(LOCK_RETAINS);

    /* The caller gets to use the context either before a release is taken for the last, or after its withdrawal. */
    const CUresult result = FORWARD(RETAIN);
    lock_take(LOCK_RETAINS);
    primary->retains += result == CUDA_SUCCESS;
    primary->ended++;
    lock_drop(LOCK_RETAINS);
    if (result == CUDA_SUCCESS)
        load_ahead_in_context(*context);
    return result;
}

CUresult on_primary_reset(HANDLER(DEVICE))
{
    lock_take(LOCK_RETAINS);
    struct context *withdrawn = context_begin_ending(primary_context(device));
    lock_drop(LOCK_RETAINS);

    const CUresult result = FORWARD(DEVICE);
    context_end(withdrawn, result == CUDA_SUCCESS ? CONTEXT_DESTROYED : CONTEXT_SURVIVES);
    return result;
}

CUresult on_primary_release(HANDLER(DEVICE))
{
    struct primary uncounted = {0}, *primary = primary_of(device, &uncounted);

    lock_take(LOCK_RETAINS);
    const unsigned ended_before = primary->ended;
    primary->begun++;
    primary->retains -= primary->retains > 0;
    struct context *withdrawn = primary->retains ? NULL : context_begin_ending(primary_context(device));
    lock_drop(LOCK_RETAINS);

    const CUresult result = FORWARD(DEVICE);
    const bool active = withdrawn && driver_primary_is_active(device);
    lock_take(LOCK_RETAINS);
    /* After another call, it may be active because that has made it anew, or has yet to end it. */
    if (withdrawn)
        primary->has_unseen_user = active && (primary->has_unseen_user || primary->begun == ended_before + 1);

    const bool survives = result != CUDA_SUCCESS || primary->has_unseen_user;
    primary->ended++;
    lock_drop(LOCK_RETAINS);
    context_end(withdrawn, survives ? CONTEXT_SURVIVES : CONTEXT_DESTROYED);
    return result;
}

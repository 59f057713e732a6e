/* The hooks that end modules and contexts, and with them what we hold for those. */
#include "driver/driver.h"
#include "hooks/hooks.h"
#include "registry/registry.h"
#include "swap/variants.h"
#include "timing/timers.h"

static struct module *before_unload(const void *handle)
{
    struct module *module = registry_withdraw(handle);

    /* The runtime unloads at exit, and the driver may be gone before our own exit handler runs. */
    if (module)
        timers_collect_all();
    return module;
}

static CUresult after_unload(struct module *module, CUresult result)
{
    if (!module)
        return result;

    const struct host_state host = host_state_save();
    if (result == CUDA_SUCCESS) {
        variants_unload(module);
        module_release(module);
    } else {
        registry_restore(module);
    }
    host_state_restore(host);
    return result;
}

CUresult on_module_unload(HANDLER(MODULE))
{
    struct module *record = before_unload(module);

    return after_unload(record, FORWARD(MODULE));
}

CUresult on_library_unload(HANDLER(LIBRARY))
{
    struct module *record = before_unload(library);

    return after_unload(record, FORWARD(LIBRARY));
}

static bool follows_anything(void)
{
    return module_handles.current != NULL;
}

/* The driver has already destroyed the context's modules and events, ours among them. */
static CUresult end_context(CUcontext context, bool destroyed, CUresult result)
{
    const struct host_state host = host_state_save();

    timers_resume(destroyed ? context : NULL);
    for (struct module *module; destroyed && (module = registry_withdraw_from(context));)
        module_release(module);
    host_state_restore(host);
    return result;
}

CUresult on_context_destroy(HANDLER(CONTEXT))
{
    if (!follows_anything() || !context)
        return FORWARD(CONTEXT);
    timers_pause(true);

    const CUresult result = FORWARD(CONTEXT);
    return end_context(context, result == CUDA_SUCCESS, result);
}

CUresult on_context_detach(HANDLER(CONTEXT))
{
    if (!follows_anything() || !context)
        return FORWARD(CONTEXT);
    timers_pause(true);

    /* It must be current to be detached, and stays so unless that was its last use. */
    const CUresult result = FORWARD(CONTEXT);
    return end_context(context, result == CUDA_SUCCESS && driver_current_context() != context, result);
}

CUresult on_green_destroy(HANDLER(GREEN_CONTEXT))
{
    CUcontext context;

    if (!follows_anything() || DRIVER(cuCtxFromGreenCtx)(&context, green) != CUDA_SUCCESS)
        return FORWARD(GREEN_CONTEXT);
    timers_pause(true);

    /* Its modules may live on in the primary context, so their images are not released. */
    const CUresult result = FORWARD(GREEN_CONTEXT);
    while (result == CUDA_SUCCESS && registry_withdraw_from(context))
        continue;
    return end_context(context, result == CUDA_SUCCESS, result);
}

/* NULL if it is not active: asking would create it. */
static CUcontext primary_context(CUdevice device)
{
    unsigned flags;
    int active = 0;
    CUcontext context = NULL;

    if (!follows_anything() || DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active) != CUDA_SUCCESS || !active)
        return NULL;
    if (DRIVER(cuDevicePrimaryCtxRetain)(&context, device) != CUDA_SUCCESS)
        return NULL;
    DRIVER(cuDevicePrimaryCtxRelease_v2)(device);
    return context;
}

static CUresult end_primary(HANDLER(DEVICE), bool always_destroys)
{
    CUcontext context = primary_context(device);

    if (!context)
        return FORWARD(DEVICE);
    timers_pause(true);

    const CUresult result = FORWARD(DEVICE);
    return end_context(context, result == CUDA_SUCCESS && (always_destroys || !driver_primary_is_active(device)),
                       result);
}

CUresult on_primary_reset(HANDLER(DEVICE))
{
    return end_primary(next, device, true);
}

CUresult on_primary_release(HANDLER(DEVICE))
{
    return end_primary(next, device, false);
}

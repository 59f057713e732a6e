#include "registry/attributes.h"

#include "driver/driver.h"
#include "host/lock.h"

#include <stdlib.h>
#include <utlist.h>

void attributes_record(struct kernel *kernel, struct handle *function, const struct attribute_call *call)
{
    struct attribute_call **link = function ? &function->attribute_calls : &kernel->attribute_calls;

    lock_take(LOCK_REGISTRY);
    while (*link &&
           ((*link)->kind != call->kind || (*link)->attribute != call->attribute || (*link)->device != call->device))
        link = &(*link)->next;
    /* Programs set the same value before every launch. */
    if (!*link || (*link)->value != call->value)
        kernel->attributes_version++;
    if (*link)
        (*link)->value = call->value;
    else if ((*link = malloc(sizeof **link)))
        **link = *call;
    else
        kernel->attributes_lost = true;
    lock_drop(LOCK_REGISTRY);
}

static CUresult apply(CUfunction function, const struct attribute_call *call)
{
    if (call->kind == SET_ATTRIBUTE)
        return DRIVER(cuFuncSetAttribute)(function, (CUfunction_attribute)call->attribute, call->value);
    if (call->kind == SET_CACHE)
        return DRIVER(cuFuncSetCacheConfig)(function, (CUfunc_cache)call->value);
    return DRIVER(cuFuncSetSharedMemConfig)(function, (CUsharedconfig)call->value);
}

/* Drops the lock for each call. A list only grows at its end while its owner is in use. */
static CUresult apply_all(CUfunction function, const struct attribute_call *calls, CUdevice device, int left_out)
{
    CUresult result = CUDA_SUCCESS;

    for (const struct attribute_call *call = calls; call && result == CUDA_SUCCESS; call = call->next) {
        const struct attribute_call copy = *call;

        lock_drop(LOCK_REGISTRY);
        result = copy.device == device && (copy.kind != SET_ATTRIBUTE || copy.attribute != left_out)
                     ? apply(function, &copy)
                     : CUDA_SUCCESS;
        lock_take(LOCK_REGISTRY);
    }
    return result;
}

/* What was set on the function overrides what was set on the kernel, whichever came first. */
CUresult attributes_replay(const struct kernel *kernel, const struct context *context, CUfunction other, int left_out)
{
    struct handle *function;

    lock_take(LOCK_REGISTRY);
    CUresult result = kernel->attributes_lost ? CUDA_ERROR_OUT_OF_MEMORY
                                              : apply_all(other, kernel->attribute_calls, context->device, left_out);
    LL_SEARCH_SCALAR(kernel->handles, function, context, context);
    if (function && result == CUDA_SUCCESS)
        result = apply_all(other, function->attribute_calls, 0, left_out);
    lock_drop(LOCK_REGISTRY);
    return result;
}

/* The hooks that follow handles: getting functions and kernels, and setting their attributes. */
#include "driver/driver.h"
#include "hooks/hooks.h"
#include "host/guest.h"
#include "registry/adopt.h"
#include "registry/attributes.h"
#include "registry/contexts.h"
#include "registry/explain.h"
#include "registry/no_code.h"
#include "swap/ahead.h"

static struct handle *follow_in_current_context(struct module *module, const void *value, const char *name)
{
    struct context *context = context_for(driver_current_context());

    return context ? handle_add(module, value, name, context) : NULL;
}

CUresult on_get_function(HANDLER(GET_FUNCTION))
{
    const CUresult result = FORWARD(GET_FUNCTION);
    const struct handle *owner = handle_of_module(module);

    if (result != CUDA_SUCCESS)
        explain_failed_look_up("cuModuleGetFunction", result, module, name);
    else if (owner)
        load_ahead_for_function(handle_add(owner->module, *function, name, owner->context));
    return result;
}

CUresult on_get_kernel(HANDLER(GET_KERNEL))
{
    const CUresult result = FORWARD(GET_KERNEL);
    const struct handle *owner = handle_of_module(library);

    if (result != CUDA_SUCCESS)
        explain_failed_look_up("cuLibraryGetKernel", result, library, name);
    else if (owner)
        handle_add(owner->module, *kernel, name, NULL);
    return result;
}

CUresult on_get_module(HANDLER(GET_MODULE))
{
    const CUresult result = FORWARD(GET_MODULE);
    const struct handle *owner = handle_of_module(library);

    if (result != CUDA_SUCCESS) {
        explain_failed_look_up("cuLibraryGetModule", result, library, NULL);
        return result;
    }
    origin_note_alias(*module, library);
    if (owner)
        follow_in_current_context(owner->module, *module, NULL);
    return result;
}

/* Setting a `__constant__` is often a program's first use of a module, and so the first call to miss its code. */
static CUresult explain_variable(const char *call, CUresult result, CUlibrary library)
{
    if (is_want_of_code(result))
        explain_failed_look_up(call, result, library, NULL);
    return result;
}

CUresult on_get_global(HANDLER(GET_VARIABLE))
{
    return explain_variable("cuLibraryGetGlobal", FORWARD(GET_VARIABLE), library);
}

CUresult on_get_managed(HANDLER(GET_VARIABLE))
{
    return explain_variable("cuLibraryGetManaged", FORWARD(GET_VARIABLE), library);
}

CUresult on_kernel_function(HANDLER(KERNEL_FUNCTION))
{
    const CUresult result = FORWARD(KERNEL_FUNCTION);
    const struct handle *owner = handle_of_kernel(kernel);

    if (result != CUDA_SUCCESS)
        explain_failed_call("cuKernelGetFunction", result, kernel);
    else if (owner)
        load_ahead_for_function(follow_in_current_context(owner->module, *function, owner->kernel->name));
    return result;
}

CUresult on_list_functions(HANDLER(LIST_FUNCTIONS))
{
    const CUresult result = FORWARD(LIST_FUNCTIONS);
    const struct handle *owner = handle_of_module(module);
    unsigned filled = 0;
    const char *name;

    if (result == CUDA_SUCCESS && owner)
        DRIVER(cuModuleGetFunctionCount)(&filled, module);
    for (unsigned i = 0; i < count && i < filled; i++)
        if (DRIVER(cuFuncGetName)(&name, functions[i]) == CUDA_SUCCESS)
            handle_add(owner->module, functions[i], name, owner->context);
    return result;
}

CUresult on_list_kernels(HANDLER(LIST_KERNELS))
{
    const CUresult result = FORWARD(LIST_KERNELS);
    const struct handle *owner = handle_of_module(library);
    unsigned filled = 0;
    const char *name;

    if (result == CUDA_SUCCESS && owner)
        DRIVER(cuLibraryGetKernelCount)(&filled, library);
    for (unsigned i = 0; i < count && i < filled; i++)
        if (DRIVER(cuKernelGetName)(&name, kernels[i]) == CUDA_SUCCESS)
            handle_add(owner->module, kernels[i], name, NULL);
    return result;
}

static CUresult note_attribute(CUresult result, const void *function, bool for_device, struct attribute_call call)
{
    struct handle *handle = result == CUDA_SUCCESS ? kernel_handle(function) : NULL;

    if (result != CUDA_SUCCESS)
        explain_failed_attribute(result, function, call.kind == SET_ATTRIBUTE ? call.attribute : -1, call.value);
    if (!handle || !handle->module->original.bytes.data)
        return result;

    /* A call for functions that is given a CUkernel is about the current context. */
    const struct host_state host = host_state_save();
    struct context *context = for_device || handle->context ? handle->context : context_for(driver_current_context());
    attributes_record(handle->kernel, for_device || !context ? NULL : handle_in_context(handle, context), &call);
    host_state_restore(host);
    return result;
}

CUresult on_function_attribute(HANDLER(FUNCTION_ATTRIBUTE))
{
    return note_attribute(FORWARD(FUNCTION_ATTRIBUTE), function, false,
                          (struct attribute_call){SET_ATTRIBUTE, (int)attribute, .value = value});
}

CUresult on_function_cache(HANDLER(FUNCTION_CACHE))
{
    return note_attribute(FORWARD(FUNCTION_CACHE), function, false,
                          (struct attribute_call){SET_CACHE, .value = (int)config});
}

CUresult on_function_banks(HANDLER(FUNCTION_BANKS))
{
    return note_attribute(FORWARD(FUNCTION_BANKS), function, false,
                          (struct attribute_call){SET_BANKS, .value = (int)config});
}

CUresult on_kernel_attribute(HANDLER(KERNEL_ATTRIBUTE))
{
    return note_attribute(FORWARD(KERNEL_ATTRIBUTE), kernel, true,
                          (struct attribute_call){SET_ATTRIBUTE, (int)attribute, value, .device = device});
}

CUresult on_kernel_cache(HANDLER(KERNEL_CACHE))
{
    return note_attribute(FORWARD(KERNEL_CACHE), kernel, true,
                          (struct attribute_call){SET_CACHE, .value = (int)config, .device = device});
}

/* A program that asks how many blocks fit may size its grid so that all of them must run at once. */
static CUresult note_occupancy(CUresult result, CUfunction function)
{
    const struct handle *handle = result == CUDA_SUCCESS ? kernel_handle(function) : NULL;

    if (handle)
        handle->kernel->occupancy_asked = true;
    return result;
}

CUresult on_occupancy(HANDLER(OCCUPANCY))
{
    return note_occupancy(FORWARD(OCCUPANCY), function);
}

CUresult on_occupancy_flags(HANDLER(OCCUPANCY_FLAGS))
{
    return note_occupancy(FORWARD(OCCUPANCY_FLAGS), function);
}

CUresult on_best_block(HANDLER(BEST_BLOCK))
{
    return note_occupancy(FORWARD(BEST_BLOCK), function);
}

CUresult on_best_block_flags(HANDLER(BEST_BLOCK_FLAGS))
{
    return note_occupancy(FORWARD(BEST_BLOCK_FLAGS), function);
}

CUresult on_cluster_occupancy(HANDLER(CLUSTER_OCCUPANCY))
{
    return note_occupancy(FORWARD(CLUSTER_OCCUPANCY), function);
}

/* The hooks that follow handles: getting functions and kernels, and setting their attributes. */
#include "driver/driver.h"
#include "hooks/hooks.h"
#include "registry/adopt.h"
#include "registry/explain.h"
#include "registry/registry.h"

#include <errno.h>
#include <stdlib.h>

static void follow(struct module *module, const void *value, const char *name, CUcontext context)
{
    const int saved = errno;

    registry_add_handle(module, value, name, context);
    errno = saved;
}

CUresult on_get_function(HANDLER(GET_FUNCTION))
{
    const CUresult result = FORWARD(GET_FUNCTION);
    const struct handle *owner = registry_find_module(module);

    if (result != CUDA_SUCCESS)
        explain_failed_look_up("cuModuleGetFunction", result, module, name);
    else if (owner)
        follow(owner->module, *function, name, owner->context);
    return result;
}

CUresult on_get_kernel(HANDLER(GET_KERNEL))
{
    const CUresult result = FORWARD(GET_KERNEL);
    const struct handle *owner = registry_find_module(library);

    if (result != CUDA_SUCCESS)
        explain_failed_look_up("cuLibraryGetKernel", result, library, name);
    else if (owner)
        follow(owner->module, *kernel, name, NULL);
    return result;
}

CUresult on_get_module(HANDLER(GET_MODULE))
{
    const CUresult result = FORWARD(GET_MODULE);
    const struct handle *owner = registry_find_module(library);

    if (result != CUDA_SUCCESS) {
        explain_failed_look_up("cuLibraryGetModule", result, library, NULL);
        return result;
    }
    explain_note_alias(*module, library);
    if (owner)
        follow(owner->module, *module, NULL, driver_current_context());
    return result;
}

CUresult on_kernel_function(HANDLER(KERNEL_FUNCTION))
{
    const CUresult result = FORWARD(KERNEL_FUNCTION);
    const struct handle *owner = registry_find_kernel(kernel);

    if (result != CUDA_SUCCESS)
        explain_failed_call("cuKernelGetFunction", result, kernel);
    else if (owner)
        follow(owner->module, *function, owner->kernel->name, driver_current_context());
    return result;
}

CUresult on_list_functions(HANDLER(LIST_FUNCTIONS))
{
    const CUresult result = FORWARD(LIST_FUNCTIONS);
    const struct handle *owner = registry_find_module(module);
    unsigned filled = 0;
    const char *name;

    if (result == CUDA_SUCCESS && owner)
        DRIVER(cuModuleGetFunctionCount)(&filled, module);
    for (unsigned i = 0; i < count && i < filled; i++)
        if (DRIVER(cuFuncGetName)(&name, functions[i]) == CUDA_SUCCESS)
            follow(owner->module, functions[i], name, owner->context);
    return result;
}

CUresult on_list_kernels(HANDLER(LIST_KERNELS))
{
    const CUresult result = FORWARD(LIST_KERNELS);
    const struct handle *owner = registry_find_module(library);
    unsigned filled = 0;
    const char *name;

    if (result == CUDA_SUCCESS && owner)
        DRIVER(cuLibraryGetKernelCount)(&filled, library);
    for (unsigned i = 0; i < count && i < filled; i++)
        if (DRIVER(cuKernelGetName)(&name, kernels[i]) == CUDA_SUCCESS)
            follow(owner->module, kernels[i], name, NULL);
    return result;
}

static bool same_subject(const struct kernel_setting *a, const struct kernel_setting *b)
{
    return a->kind == b->kind && a->attribute == b->attribute && a->context == b->context && a->device == b->device;
}

/* The calls are recorded rather than the attributes read back, so that those we have never heard of carry over too. */
static void record(struct kernel *kernel, const struct kernel_setting *setting)
{
    size_t i = 0;

    shim_lock();
    while (i < kernel->setting_count && !same_subject(&kernel->settings[i], setting))
        i++;

    const bool is_new = i == kernel->setting_count;
    struct kernel_setting *settings = !is_new                    ? kernel->settings
                                      : i < MOST_KERNEL_SETTINGS ? realloc(kernel->settings, (i + 1) * sizeof *settings)
                                                                 : NULL;
    /* Programs set the same value before every launch. */
    if (is_new || settings[i].value != setting->value)
        kernel->settings_version++;
    if (settings) {
        settings[i] = *setting;
        kernel->settings = settings;
        kernel->setting_count += is_new;
    }
    kernel->settings_lost |= !settings;
    shim_unlock();
}

static CUresult note_setting(CUresult result, const void *function, bool for_device, struct kernel_setting setting)
{
    const struct handle *handle = result == CUDA_SUCCESS ? kernel_handle(function) : NULL;
    const int saved = errno;

    if (result != CUDA_SUCCESS) {
        explain_failed_attribute(result, function, setting.kind == SET_ATTRIBUTE ? setting.attribute : -1,
                                 setting.value);
    } else if (handle && handle->module->original.bytes.data) {
        setting.context = for_device ? NULL : handle->context ? handle->context : driver_current_context();
        record(handle->kernel, &setting);
    }
    errno = saved;
    return result;
}

CUresult on_function_attribute(HANDLER(FUNCTION_ATTRIBUTE))
{
    return note_setting(FORWARD(FUNCTION_ATTRIBUTE), function, false,
                        (struct kernel_setting){SET_ATTRIBUTE, (int)attribute, .value = value});
}

CUresult on_function_cache(HANDLER(FUNCTION_CACHE))
{
    return note_setting(FORWARD(FUNCTION_CACHE), function, false,
                        (struct kernel_setting){SET_CACHE, .value = (int)config});
}

CUresult on_function_banks(HANDLER(FUNCTION_BANKS))
{
    return note_setting(FORWARD(FUNCTION_BANKS), function, false,
                        (struct kernel_setting){SET_BANKS, .value = (int)config});
}

CUresult on_kernel_attribute(HANDLER(KERNEL_ATTRIBUTE))
{
    return note_setting(FORWARD(KERNEL_ATTRIBUTE), kernel, true,
                        (struct kernel_setting){SET_ATTRIBUTE, (int)attribute, value, .device = device});
}

CUresult on_kernel_cache(HANDLER(KERNEL_CACHE))
{
    return note_setting(FORWARD(KERNEL_CACHE), kernel, true,
                        (struct kernel_setting){SET_CACHE, .value = (int)config, .device = device});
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

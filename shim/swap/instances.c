/* Readies a variant for a launch in one context: its function, the program's attributes, occupancy and constants. */
#include "driver/driver.h"
#include "graphs/graphs.h"
#include "report/events.h"
#include "report/log.h"
#include "swap/variants.h"

#include <pthread.h>
#include <stdlib.h>

void kernel_set_variant(struct kernel *kernel, struct variant *variant)
{
    const struct variant *old = atomic_exchange(&kernel->variant, variant);

    launches_watch((variant != NULL) - (old != NULL));
}

void instance_give_up(struct instance *instance, const char *reason, CUresult result)
{
    const struct outcome *outcome = &instance->variant->outcome;
    struct error line;

    if (atomic_exchange(&instance->failed, true))
        return;

    const struct host_state host = host_state_save();
    error_set(&line, ERROR_REFUSED,
              "%s%s%s; the kernel that the program loaded runs instead, and a new run without `ab` applies "
              "the change at load",
              reason, result ? " " : "", result ? driver_error_name(result) : "");
    say(LOG_ERROR, "%s: %s not swapped: %s", outcome->file, outcome->function, line.text);
    event_outcome("refusal", &(struct outcome){.kind = OUTCOME_REFUSED,
                                               .file = outcome->file,
                                               .function = outcome->function,
                                               .reason = line.text});
    host_state_restore(host);
}

/* Another thread may have published one meanwhile; that one is returned. NULL if memory runs out. */
static struct instance *publish(struct variant *variant, CUcontext context, struct copy *copy, CUfunction function)
{
    struct instance *instance, *unused = NULL;

    shim_lock();
    for (instance = variant->instances; instance && instance->context != context; instance = instance->next)
        unused = instance->context ? unused : instance;
    if (!instance && (instance = unused ? unused : calloc(1, sizeof *instance))) {
        instance->variant = variant;
        instance->copy = copy;
        instance->function = function;
        instance->settings_version = variant->kernel->settings_version - 1;
        instance->fitting_shape = 0;
        instance->failed = false;
        instance->context = context;
        if (!unused) {
            instance->next = variant->instances;
            variant->instances = instance;
        }
    }
    shim_unlock();
    return instance;
}

static struct instance *find_or_load(struct variant *variant, CUcontext context)
{
    struct instance *instance = variant->instances;
    CUfunction function = NULL;
    CUresult result = CUDA_SUCCESS;
    struct error err;

    while (instance && instance->context != context)
        instance = instance->next;
    if (instance || graphs_capturing())
        return instance;

    struct copy *copy = version_copy(variant->version, variant->kernel->module, context, &err);
    if (!copy && err.code == ERROR_NONE)
        return NULL;
    if (copy && (result = DRIVER(cuModuleGetFunction)(&function, copy->module, variant->kernel->name)) != CUDA_SUCCESS)
        function = NULL;
    instance = publish(variant, context, copy, function);
    if (!instance)
        say_once(LOG_ERROR, "%s: %s not swapped yet: out of memory", variant->outcome.file, variant->kernel->name);
    else if (!function)
        instance_give_up(instance, copy ? "the driver answered its load with" : err.text, result);
    return instance && instance->function ? instance : NULL;
}

static CUresult apply(CUfunction function, const struct kernel_setting *setting)
{
    if (setting->kind == SET_ATTRIBUTE)
        return DRIVER(cuFuncSetAttribute)(function, (CUfunction_attribute)setting->attribute, setting->value);
    if (setting->kind == SET_CACHE)
        return DRIVER(cuFuncSetCacheConfig)(function, (CUfunc_cache)setting->value);
    return DRIVER(cuFuncSetSharedMemConfig)(function, (CUsharedconfig)setting->value);
}

static bool setting_at(const struct kernel *kernel, size_t index, struct kernel_setting *setting, bool *lost)
{
    shim_lock();
    const bool exists = index < kernel->setting_count;
    if (exists)
        *setting = kernel->settings[index];
    *lost = kernel->settings_lost;
    shim_unlock();
    return exists;
}

/* What was set on the function overrides what was set on the kernel, whichever came first. */
static CUresult replay_settings(struct instance *instance)
{
    const struct kernel *kernel = instance->variant->kernel;
    const unsigned version = kernel->settings_version;
    CUresult result = CUDA_SUCCESS;
    struct kernel_setting setting;
    bool lost = false;

    if (instance->settings_version == version)
        return result;
    for (int overriding = 0; overriding <= 1; overriding++)
        for (size_t i = 0; result == CUDA_SUCCESS && setting_at(kernel, i, &setting, &lost); i++)
            if (overriding ? setting.context == instance->context
                           : !setting.context && setting.device == instance->copy->device)
                result = apply(instance->function, &setting);
    if (lost)
        return CUDA_ERROR_OUT_OF_MEMORY;
    instance->fitting_shape = 0;
    if (result == CUDA_SUCCESS)
        instance->settings_version = version;
    return result;
}

static bool keeps_occupancy(struct instance *instance, const struct launch *launch)
{
    const uint64_t key = launch_occupancy_key(launch);
    const struct handle *handle = registry_find_kernel(launch->function);
    CUfunction original = launch->function;
    int before = 0, after = 0;

    if (instance->fitting_shape == key)
        return true;
    if ((!handle->context && DRIVER(cuKernelGetFunction)(&original, (CUkernel)launch->function) != CUDA_SUCCESS) ||
        DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&before, original, (int)(key >> 32),
                                                            launch->shape.dynamic_shared) != CUDA_SUCCESS ||
        DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&after, instance->function, (int)(key >> 32),
                                                            launch->shape.dynamic_shared) != CUDA_SUCCESS ||
        after < before)
        return false;
    instance->fitting_shape = key;
    return true;
}

struct instance *variant_prepare(struct variant *variant, const struct launch *launch, CUcontext context)
{
    const struct host_state host = host_state_save();
    struct driver_scope scope = driver_enter(context);
    struct instance *instance = scope.entered ? find_or_load(variant, context) : NULL;
    const CUresult replayed =
        instance && instance->function && !instance->failed ? replay_settings(instance) : CUDA_SUCCESS;

    if (replayed != CUDA_SUCCESS)
        instance_give_up(instance, "the driver answered an attribute that the program had set with", replayed);
    if (instance && (instance->failed || !instance->function))
        instance = NULL;
    if (instance && launch_needs_occupancy(variant->kernel, launch) && !keeps_occupancy(instance, launch)) {
        instance_give_up(
            instance, "its occupancy is lower, and the launch is cooperative or the program asked for the original's",
            CUDA_SUCCESS);
        instance = NULL;
    }
    driver_leave(&scope);
    host_state_restore(host);
    return instance;
}

/* Never 0. Each thread has a per-thread stream of its own. */
static uintptr_t stream_identity(const struct launch *launch)
{
    CUstream stream = launch_stream(launch);

    return stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self() : (uintptr_t)(stream ? stream : CU_STREAM_LEGACY);
}

/* A copy on one stream could change the constants under a kernel that runs on another. */
bool instance_copy_constants_now(struct instance *instance, const struct launch *launch)
{
    struct copy *copy = instance->copy;
    const uintptr_t stream = stream_identity(launch);
    uintptr_t owner = atomic_load_explicit(&copy->stream, memory_order_relaxed);

    if (owner != stream && !(owner == 0 && atomic_compare_exchange_strong(&copy->stream, &owner, stream)) &&
        owner != stream) {
        instance_give_up(
            instance,
            "its module has __constant__ data, which can follow on one stream only, and it was launched on a second",
            CUDA_SUCCESS);
        return false;
    }
    for (size_t i = 0; i < copy->constants.count; i++) {
        const struct constant_copy *constant = &copy->constants.items[i];
        const CUresult result =
            DRIVER(cuMemcpyDtoDAsync_v2)(constant->to, constant->from, constant->size, launch_stream(launch));

        if (result != CUDA_SUCCESS) {
            instance_give_up(instance, "the driver answered the copy of its __constant__ data with", result);
            return false;
        }
    }
    return true;
}

#include "driver/driver.h"

#include "cubin/arch.h"
#include "host/symbols.h"

#include <stdlib.h>

void *_Atomic driver_functions[DRIVER_CALL_COUNT];

static _Atomic enum ptx_policy ptx_policy;

static CUresult unsupported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

void *driver_resolve(enum driver_call call)
{
#define DRIVER_CALL_NAME(name) #name,
    static const char *const names[] = {DRIVER_CALLS(DRIVER_CALL_NAME)};
    void *function = driver_export(names[call]);

    function = function ? function : (void *)unsupported;
    driver_functions[call] = function;
    return function;
}

/* As the driver reads them: the first of the two that is set, and only 1 turns it on. */
static bool switch_is_on(const char *name, const char *other_name)
{
    const char *value = getenv(name) ? getenv(name) : getenv(other_name);

    return value && strtol(value, NULL, 10) == 1;
}

void driver_note_start(void)
{
    for (enum driver_call call = 0; call < DRIVER_CALL_COUNT; call++)
        driver_function(call);
    ptx_policy = switch_is_on("CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT") ? PTX_DISABLED
                 : switch_is_on("CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT")   ? PTX_FORCED
                                                                          : PTX_IF_NEEDED;
}

enum ptx_policy driver_ptx_policy(void)
{
    return ptx_policy;
}

const char *driver_error_name(CUresult result)
{
    const char *name = NULL;

    return DRIVER(cuGetErrorName)(result, &name) == CUDA_SUCCESS && name ? name : "an error";
}

bool driver_accepts(CUresult result, const char *what, struct error *err)
{
    if (result == CUDA_SUCCESS)
        return true;
    error_set(err, ERROR_REFUSED, "the driver answered %s with %s", what, driver_error_name(result));
    err->passing = result == CUDA_ERROR_OUT_OF_MEMORY;
    return false;
}

bool driver_primary_is_active(CUdevice device)
{
    unsigned flags;
    int active = 0;

    return DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active) != CUDA_SUCCESS || active;
}

unsigned driver_device_sm(CUdevice device)
{
    int major = 0, minor = 0;

    if (DRIVER(cuDeviceGetAttribute)(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) != CUDA_SUCCESS ||
        DRIVER(cuDeviceGetAttribute)(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) != CUDA_SUCCESS)
        return 0;
    return (unsigned)(major * 10 + minor);
}

/* None unless every device answers: a splice must not be judged by some of them. */
static struct device_kinds ask_device_kinds(void)
{
    struct device_kinds kinds = {0};
    int count = 0;

    if (DRIVER(cuDeviceGetCount)(&count) != CUDA_SUCCESS)
        return kinds;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice device;
        const unsigned sm = DRIVER(cuDeviceGet)(&device, ordinal) == CUDA_SUCCESS ? driver_device_sm(device) : 0;
        size_t i = 0;

        while (i < kinds.count && kinds.sm[i] != sm)
            i++;
        if (!sm || i == MOST_DEVICE_KINDS)
            return (struct device_kinds){0};
        kinds.sm[i] = sm;
        kinds.count += i == kinds.count;
    }
    return kinds;
}

struct device_kinds driver_device_kinds(void)
{
    static struct device_kinds known;
    static atomic_bool claimed, ready;

    if (ready)
        return known;

    const struct device_kinds kinds = ask_device_kinds();
    if (kinds.count && !atomic_exchange(&claimed, true)) {
        known = kinds;
        ready = true;
    }
    return kinds;
}

bool driver_has_sm_12x(void)
{
    const struct device_kinds kinds = driver_device_kinds();

    for (size_t i = 0; i < kinds.count; i++)
        if (sm_is_12x(kinds.sm[i]))
            return true;
    return false;
}

CUcontext driver_current_context(void)
{
    CUcontext context = NULL;

    return DRIVER(cuCtxGetCurrent)(&context) == CUDA_SUCCESS ? context : NULL;
}

static bool current_device(CUdevice *device)
{
    return driver_current_context() && DRIVER(cuCtxGetDevice)(device) == CUDA_SUCCESS;
}

unsigned driver_current_sm(void)
{
    CUdevice device;

    return current_device(&device) ? driver_device_sm(device) : 0;
}

unsigned driver_current_attribute(CUdevice_attribute attribute)
{
    CUdevice device;
    int value = 0;

    if (current_device(&device))
        DRIVER(cuDeviceGetAttribute)(&value, attribute, device);
    return (unsigned)value;
}

struct driver_scope driver_enter(CUcontext context)
{
    struct driver_scope scope = {.entered = true, .mode = CU_STREAM_CAPTURE_MODE_RELAXED};

    if (context && context != driver_current_context())
        scope.entered = scope.pushed = DRIVER(cuCtxPushCurrent_v2)(context) == CUDA_SUCCESS;
    scope.relaxed = DRIVER(cuThreadExchangeStreamCaptureMode)(&scope.mode) == CUDA_SUCCESS;
    return scope;
}

void driver_leave(struct driver_scope *scope)
{
    CUcontext popped;

    if (scope->relaxed)
        DRIVER(cuThreadExchangeStreamCaptureMode)(&scope->mode);
    if (scope->pushed)
        DRIVER(cuCtxPopCurrent_v2)(&popped);
}

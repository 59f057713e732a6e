#include "driver.h"

#include <sched.h>
#include <stdio.h>

#define MOST_DEVICES 8

static unsigned sms[MOST_DEVICES];
static int device_count;
static struct CUctx_st primary[MOST_DEVICES], created[256];
static _Thread_local CUcontext stack[16];
static _Thread_local int depth;

API cuInit(unsigned flags)
{
    BEGIN_CALL;
    const char *list = getenv("TEST_DRIVER_DEVICES");

    (void)flags;
    device_count = 0;
    for (char *rest = (char *)(list ? list : "121"); *rest && device_count < MOST_DEVICES; rest += *rest == ',')
        sms[device_count++] = (unsigned)strtoul(rest, &rest, 10);
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

API cuDriverGetVersion(int *version)
{
    *version = (int)setting("TEST_DRIVER_VERSION", 13000);
    return CUDA_SUCCESS;
}

unsigned device_sm(int device)
{
    return sms[device];
}

CUcontext current_context(void)
{
    return stack[depth] && stack[depth]->alive ? stack[depth] : NULL;
}

API cuDeviceGetCount(int *count)
{
    BEGIN_CALL;
    *count = device_count;
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

API cuDeviceGet(CUdevice *device, int ordinal)
{
    BEGIN_CALL;
    *device = ordinal;
    return ordinal < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

API cuDeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, (size_t)size, "test driver %d", device);
    return CUDA_SUCCESS;
}

API cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    BEGIN_CALL;
    *value = (int)(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? sms[device] / 10 : sms[device] % 10);
    return CUDA_SUCCESS;
}

API cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    BEGIN_CALL;
    (void)flags;
    /* A destroyed context's handle comes back, as with the real driver. */
    for (*context = created; (*context)->alive;)
        ++*context;
    **context = (struct CUctx_st){device, 1, true};
    stack[depth] = *context;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUcontext context)
{
    modules_destroy_in(context);
    context->alive = false;
    record("destroyed", "\"device\": %d", context->device);
    return CUDA_SUCCESS;
}

/* The handle is free again before the call returns, and another thread can be made to use that moment. */
static void linger(const unsigned *loads_before)
{
    while (getenv("TEST_DRIVER_ENDS_AWAIT_A_LOAD") && modules_loaded() == *loads_before)
        sched_yield();
}

#define BEGIN_ENDING                                                                 \
    const unsigned loads_before __attribute__((cleanup(linger))) = modules_loaded(); \
    BEGIN_CALL

API cuCtxDestroy_v2(CUcontext context)
{
    BEGIN_ENDING;
    return destroy(context);
}

API cuCtxDetach(CUcontext context)
{
    stack[depth] = NULL;
    return cuCtxDestroy_v2(context);
}

/* Any context stands in for a green one. */
API cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green)
{
    *context = (CUcontext)green;
    return CUDA_SUCCESS;
}

API cuGreenCtxDestroy(CUgreenCtx green)
{
    return cuCtxDestroy_v2((CUcontext)green);
}

API cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    BEGIN_CALL;
    *context = &primary[device];
    primary[device] = (struct CUctx_st){device, primary[device].references + 1, true};
    return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    {
        BEGIN_CALL;
        if (--primary[device].references)
            return CUDA_SUCCESS;
        if (!getenv("TEST_DRIVER_ENDS_AWAIT_A_LOAD"))
            return destroy(&primary[device]);
    }
    return cuCtxDestroy_v2(&primary[device]);
}

API cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    BEGIN_ENDING;
    return destroy(&primary[device]);
}

API cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    BEGIN_CALL;
    *flags = 0;
    *active = primary[device].alive;
    return CUDA_SUCCESS;
}

API cuCtxGetCurrent(CUcontext *context)
{
    BEGIN_CALL;
    *context = stack[depth];
    return CUDA_SUCCESS;
}

API cuCtxSetCurrent(CUcontext context)
{
    stack[depth] = context;
    return CUDA_SUCCESS;
}

API cuCtxPushCurrent_v2(CUcontext context)
{
    BEGIN_CALL;
    if (!context->alive)
        return violation("a destroyed context was made current");
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

API cuCtxPopCurrent_v2(CUcontext *context)
{
    *context = stack[depth--];
    return CUDA_SUCCESS;
}

API cuCtxGetDevice(CUdevice *device)
{
    BEGIN_CALL;
    if (!current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = current_context()->device;
    return CUDA_SUCCESS;
}

API cuCtxSynchronize(void)
{
    BEGIN_CALL;
    check_unsafe_call(__func__);
    record(__func__, "\"waited\": true");
    return CUDA_SUCCESS;
}

/* Device memory is host memory. */
API cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    *address = (CUdeviceptr)calloc(1, size);
    return CUDA_SUCCESS;
}

API cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    BEGIN_CALL;
    memcpy((void *)to, from, size);
    return CUDA_SUCCESS;
}

API cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    BEGIN_CALL;
    memcpy(to, (const void *)from, size);
    return CUDA_SUCCESS;
}

API cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    BEGIN_CALL;
    if (resolve_stream(stream, false)->capturing)
        return violation("a copy went into a capture");
    record(__func__, "\"size\": %zu", size);
    memcpy((void *)to, (const void *)from, size);
    return CUDA_SUCCESS;
}

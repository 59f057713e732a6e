#include "replay/gpu.h"

#include <dlfcn.h>

struct gpu gpu;

bool gpu_load_driver(struct error *err)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);

    if (!driver)
        return invalid(err, "a replay needs NVIDIA's driver: %s", dlerror());
#define GPU_CALL_FIND(name)                 \
    if (!(gpu.name = dlsym(driver, #name))) \
        return invalid(err, "the driver is too old for a replay: it lacks " #name);
    GPU_CALLS(GPU_CALL_FIND)
    return true;
}

static const char *error_name(CUresult result)
{
    const char *name = NULL;

    return gpu.cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "an error";
}

bool gpu_accepts(CUresult result, const char *what, struct error *err)
{
    return result == CUDA_SUCCESS || refuse(err, "the driver answered %s with %s", what, error_name(result));
}

bool gpu_finish(struct error *err)
{
    const CUresult result = gpu.cuStreamSynchronize(gpu.stream);

    return result == CUDA_SUCCESS || invalid(err, "it faulted with %s", error_name(result));
}

bool gpu_start_driver(struct error *err)
{
    return gpu_accepts(gpu.cuInit(0), "cuInit", err) || failed_in(err, "a replay needs a GPU");
}

static unsigned device_sm(CUdevice device)
{
    int major = 0, minor = 0;

    gpu.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    gpu.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    return (unsigned)(major * 10 + minor);
}

bool gpu_open_device(unsigned wanted_sm, struct error *err)
{
    CUcontext context;
    CUdevice device;
    int count = 0;

    gpu.cuDeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count && gpu.sm != wanted_sm; ordinal++)
        if (gpu.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS && (!ordinal || device_sm(device) == wanted_sm)) {
            gpu.device = device;
            gpu.sm = device_sm(device);
        }
    return gpu_accepts(gpu.cuDevicePrimaryCtxRetain(&context, gpu.device), "the making of a context", err) &&
           gpu_accepts(gpu.cuCtxSetCurrent(context), "the making of a context", err) &&
           gpu_accepts(gpu.cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING), "the making of a stream", err);
}

#include "doctor/doctor.h"

#include <cuda.h>
#include <dlfcn.h>

/* By name, since the command must also start where there is no driver. */
#define CALL(driver, name, ...) \
    (dlsym(driver, #name) ? ((__typeof__(name) *)dlsym(driver, #name))(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)

static void examine_device(struct examination *e, void *driver, int ordinal, bool chosen_by_user)
{
    char name[128] = "";
    int major = 0, minor = 0;
    CUdevice device;

    if (CALL(driver, cuDeviceGet, &device, ordinal) != CUDA_SUCCESS)
        return;
    CALL(driver, cuDeviceGetName, name, sizeof name - 1, device);
    CALL(driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    CALL(driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);

    const uint32_t sm = (uint32_t)(major * 10 + minor);
    finding(e, FINDING_OK, "device %d: %s, sm_%u", ordinal, name, sm);
    for (size_t i = 0; i < e->devices.count; i++)
        chosen_by_user |= e->devices.items[i] == sm;
    if (!chosen_by_user)
        LIST_PUSH(e->arena, e->devices, sm);
}

void examine_driver(struct examination *e, bool needed)
{
    const enum finding absent = needed ? FINDING_PROBLEM : FINDING_NOTE;
    const bool chosen_by_user = e->devices.count;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    const char *error = "an error";
    int version = 0, count = 0;
    Dl_info where = {.dli_fname = "libcuda.so.1"};

    if (!driver) {
        finding(e, absent, "no NVIDIA driver: %s", dlerror());
        return;
    }
    dladdr(dlsym(driver, "cuInit"), &where);
    CALL(driver, cuDriverGetVersion, &version);
    finding(e, FINDING_OK, "driver: %s, for CUDA %d.%d", where.dli_fname, version / 1000, version % 1000 / 10);
    if (!e->driver_version)
        e->driver_version = (unsigned)(version / 1000 * 10 + version % 1000 / 10);

    const CUresult result = CALL(driver, cuInit, 0);
    if (result != CUDA_SUCCESS) {
        CALL(driver, cuGetErrorName, result, &error);
        finding(e, absent, "no usable device: cuInit returned %s (%d)", error, (int)result);
        return;
    }
    CALL(driver, cuDeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count; ordinal++)
        examine_device(e, driver, ordinal, chosen_by_user);
}

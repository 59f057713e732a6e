/* The worker's driver. It is opened by name, since the command must also start where there is none. */
#pragma once

#include "base/error.h"

#include <cuda.h>

// clang-format off
#define GPU_CALLS(X)                                                                                                   \
    X(cuInit) X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
    X(cuCtxSetCurrent) X(cuStreamCreate) X(cuStreamSynchronize) X(cuMemAddressReserve) X(cuMemCreate) X(cuMemRelease)  \
    X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemHostAlloc) X(cuMemcpyHtoDAsync_v2) X(cuMemcpyDtoHAsync_v2)      \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuModuleGetGlobal_v2) X(cuFuncGetAttribute)         \
    X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuEventCreate) X(cuEventRecord) X(cuEventElapsedTime)
// clang-format on

/* cuda.h renames it to a version that older drivers lack. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

#define GPU_CALL_FIELD(name) __typeof__(name) *(name);

extern struct gpu {
    GPU_CALLS(GPU_CALL_FIELD)
    CUdevice device;
    unsigned sm;
    CUstream stream;
} gpu;

/* Three steps, since the records' addresses are claimed between them. The device is one of that kind if possible. */
bool gpu_load_driver(struct error *err);
bool gpu_start_driver(struct error *err);
bool gpu_open_device(unsigned wanted_sm, struct error *err);

/* A refusal, after which the context is as usable as before. */
bool gpu_accepts(CUresult result, const char *what, struct error *err);

/* Waits for the stream. After its error, which is ERROR_INVALID, only another process can go on. */
bool gpu_finish(struct error *err);

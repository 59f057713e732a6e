/* The calls that we make ourselves, each at a fixed version. They go straight to the driver, past every interposer. */
#pragma once

#include "base/arena.h"
#include "driver/cuda_api.h"

#include <stdatomic.h>

// clang-format off
#define DRIVER_CALLS(X)                                                                                                \
    X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuCtxGetCurrent) X(cuCtxGetDevice)  \
    X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxFromGreenCtx) X(cuDevicePrimaryCtxRetain)                      \
    X(cuDevicePrimaryCtxRelease_v2) X(cuDevicePrimaryCtxGetState) X(cuLinkCreate_v2) X(cuLinkAddData_v2)               \
    X(cuLinkComplete) X(cuLinkDestroy) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction)                    \
    X(cuModuleGetGlobal_v2) X(cuModuleGetFunctionCount) X(cuLibraryUnload) X(cuLibraryGetKernel) X(cuLibraryGetGlobal) \
    X(cuLibraryGetKernelCount) X(cuKernelGetFunction) X(cuKernelGetName) X(cuKernelGetLibrary) X(cuFuncGetName)        \
    X(cuFuncGetModule) X(cuFuncLoad) X(cuFuncSetAttribute) X(cuFuncSetCacheConfig) X(cuFuncSetSharedMemConfig)         \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuStreamGetCtx) X(cuStreamIsCapturing)                            \
    X(cuThreadExchangeStreamCaptureMode) X(cuMemcpyDtoDAsync_v2) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery)     \
    X(cuEventElapsedTime) X(cuEventDestroy_v2) X(cuFuncGetAttribute) X(cuOccupancyMaxActiveClusters)                   \
    X(cuStreamWaitEvent) X(cuGraphCreate) X(cuGraphClone) X(cuGraphDestroy) X(cuGraphGetNodes) X(cuGraphGetEdges_v2)   \
    X(cuGraphNodeGetType) X(cuGraphNodeGetParams) X(cuGraphChildGraphNodeGetGraph) X(cuGraphKernelNodeGetParams_v2)    \
    X(cuGraphKernelNodeGetAttribute) X(cuGraphKernelNodeCopyAttributes) X(cuGraphAddKernelNode_v2)                     \
    X(cuGraphAddEventRecordNode) X(cuGraphAddMemcpyNode) X(cuGraphAddDependencies_v2) X(cuGraphRemoveDependencies_v2)  \
    X(cuGraphNodeSetParams) X(cuGraphKernelNodeSetParams) X(cuGraphKernelNodeSetParams_v2)                             \
    X(cuGraphMemcpyNodeSetParams) X(cuGraphMemsetNodeSetParams) X(cuGraphHostNodeSetParams)                            \
    X(cuGraphEventRecordNodeSetEvent) X(cuGraphEventWaitNodeSetEvent) X(cuGraphExternalSemaphoresSignalNodeSetParams)  \
    X(cuGraphExternalSemaphoresWaitNodeSetParams) X(cuGraphBatchMemOpNodeSetParams) X(cuGraphInstantiateWithFlags)     \
    X(cuGraphUpload) X(cuGraphExecUpdate_v2) X(cuGraphExecDestroy) X(cuGraphNodeSetEnabled)                            \
    X(cuGraphExecKernelNodeSetParams_v2) X(cuGraphExecEventRecordNodeSetEvent) \
    X(cuGraphNodeGetDependencies_v2) X(cuModuleGetLoadingMode) X(cuGraphDestroyNode) X(cuPointerGetAttributes)          \
    X(cuStreamQuery) X(cuStreamSynchronize) X(cuMemcpyAsync)
// clang-format on

#define DRIVER_CALL_ID(name) CALL_##name,
enum driver_call { DRIVER_CALLS(DRIVER_CALL_ID) DRIVER_CALL_COUNT };

extern void *_Atomic driver_functions[DRIVER_CALL_COUNT];

/* Never NULL: a call that this driver lacks returns CUDA_ERROR_NOT_SUPPORTED. */
void *driver_resolve(enum driver_call call);

static inline void *driver_function(enum driver_call call)
{
    void *function = atomic_load_explicit(&driver_functions[call], memory_order_relaxed);

    return function ? function : driver_resolve(call);
}

#define DRIVER(name) ((__typeof__(name) *)driver_function(CALL_##name))

/* Finds every call, and reads the variables that the driver has just read. */
void driver_note_start(void);

enum ptx_policy { PTX_IF_NEEDED, PTX_FORCED, PTX_DISABLED };
enum ptx_policy driver_ptx_policy(void);

const char *driver_error_name(CUresult result);

/* Sets the error unless that answer to `what` is success. A lack of memory counts as passing. */
bool driver_accepts(CUresult result, const char *what, struct error *err);

/* True also if the driver does not say. */
bool driver_primary_is_active(CUdevice device);

#define MOST_DEVICE_KINDS 16

/* The distinct SM numbers of the visible devices. None before cuInit. */
struct device_kinds {
    unsigned sm[MOST_DEVICE_KINDS];
    size_t count;
};

struct device_kinds driver_device_kinds(void);
bool driver_has_sm_12x(void);

/* 0 if the driver does not say. */
unsigned driver_device_sm(CUdevice device);
CUcontext driver_current_context(void);

/* Of the current context's device. Without a context these give 0, and leave no error in the driver's log. */
unsigned driver_current_sm(void);
unsigned driver_current_attribute(CUdevice_attribute attribute);

/* Makes a context current, and lets this thread make calls that another thread's capture would forbid. */
struct driver_scope {
    bool entered, pushed, relaxed;
    CUstreamCaptureMode mode;
};

/* A NULL context leaves the current one. */
struct driver_scope driver_enter(CUcontext context);
void driver_leave(struct driver_scope *scope);

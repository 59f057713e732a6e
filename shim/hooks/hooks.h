/*
 * The one table of the calls that we intercept. It gives the exported wrappers, the answers to dlsym and
 * cuGetProcAddress, and the handlers' prototypes.
 *
 * A row is: the exported name; its name, first version and stream mode in cuGetProcAddress; the handler; its signature.
 * A handler gets the route that the call came by, and then its arguments.
 */
#pragma once

#include "driver/signatures.h"

#include <stdbool.h>

// clang-format off
#define HOOKS(X) \
    X(cuGetProcAddress,                 "cuGetProcAddress",             11030, ANY_STREAM, on_look_up_v1, LOOK_UP_V1) \
    X(cuGetProcAddress_v2,              "cuGetProcAddress",             12000, ANY_STREAM, on_look_up_v2, LOOK_UP_V2) \
    X(cuInit,                           "cuInit",                        2000, ANY_STREAM, on_init, INIT) \
    X(cuModuleLoad,                     "cuModuleLoad",                  2000, ANY_STREAM, on_module_file, MODULE_FILE) \
    X(cuModuleLoadData,                 "cuModuleLoadData",              2000, ANY_STREAM, on_module_data, MODULE_DATA) \
    X(cuModuleLoadDataEx,               "cuModuleLoadDataEx",            2010, ANY_STREAM, on_module_data_ex, MODULE_DATA_EX) \
    X(cuModuleLoadFatBinary,            "cuModuleLoadFatBinary",         2000, ANY_STREAM, on_module_fatbin, MODULE_DATA) \
    X(cuLibraryLoadData,                "cuLibraryLoadData",            12000, ANY_STREAM, on_library_data, LIBRARY_DATA) \
    X(cuLibraryLoadFromFile,            "cuLibraryLoadFromFile",        12000, ANY_STREAM, on_library_file, LIBRARY_FILE) \
    X(cuLinkAddData,                    "cuLinkAddData",                 5050, ANY_STREAM, on_link_data, LINK_DATA) \
    X(cuLinkAddData_v2,                 "cuLinkAddData",                 6050, ANY_STREAM, on_link_data, LINK_DATA) \
    X(cuLinkAddFile,                    "cuLinkAddFile",                 5050, ANY_STREAM, on_link_file, LINK_FILE) \
    X(cuLinkAddFile_v2,                 "cuLinkAddFile",                 6050, ANY_STREAM, on_link_file, LINK_FILE) \
    X(cuModuleUnload,                   "cuModuleUnload",                2000, ANY_STREAM, on_module_unload, MODULE) \
    X(cuLibraryUnload,                  "cuLibraryUnload",              12000, ANY_STREAM, on_library_unload, LIBRARY) \
    X(cuCtxDestroy,                     "cuCtxDestroy",                  2000, ANY_STREAM, on_context_destroy, CONTEXT) \
    X(cuCtxDestroy_v2,                  "cuCtxDestroy",                  4000, ANY_STREAM, on_context_destroy, CONTEXT) \
    X(cuCtxDetach,                      "cuCtxDetach",                   2000, ANY_STREAM, on_context_detach, CONTEXT) \
    X(cuGreenCtxDestroy,                "cuGreenCtxDestroy",            12040, ANY_STREAM, on_green_destroy, GREEN_CONTEXT) \
    X(cuDevicePrimaryCtxRetain,         "cuDevicePrimaryCtxRetain",     7000, ANY_STREAM, on_primary_retain, RETAIN) \
    X(cuDevicePrimaryCtxReset,          "cuDevicePrimaryCtxReset",       7000, ANY_STREAM, on_primary_reset, DEVICE) \
    X(cuDevicePrimaryCtxReset_v2,       "cuDevicePrimaryCtxReset",      11000, ANY_STREAM, on_primary_reset, DEVICE) \
    X(cuDevicePrimaryCtxRelease,        "cuDevicePrimaryCtxRelease",     7000, ANY_STREAM, on_primary_release, DEVICE) \
    X(cuDevicePrimaryCtxRelease_v2,     "cuDevicePrimaryCtxRelease",    11000, ANY_STREAM, on_primary_release, DEVICE) \
    X(cuModuleGetFunction,              "cuModuleGetFunction",           2000, ANY_STREAM, on_get_function, GET_FUNCTION) \
    X(cuModuleEnumerateFunctions,       "cuModuleEnumerateFunctions",   12040, ANY_STREAM, on_list_functions, LIST_FUNCTIONS) \
    X(cuLibraryGetKernel,               "cuLibraryGetKernel",           12000, ANY_STREAM, on_get_kernel, GET_KERNEL) \
    X(cuLibraryEnumerateKernels,        "cuLibraryEnumerateKernels",    12040, ANY_STREAM, on_list_kernels, LIST_KERNELS) \
    X(cuLibraryGetModule,               "cuLibraryGetModule",           12000, ANY_STREAM, on_get_module, GET_MODULE) \
    X(cuLibraryGetGlobal,               "cuLibraryGetGlobal",           12000, ANY_STREAM, on_get_global, GET_VARIABLE) \
    X(cuLibraryGetManaged,              "cuLibraryGetManaged",          12000, ANY_STREAM, on_get_managed, GET_VARIABLE) \
    X(cuKernelGetFunction,              "cuKernelGetFunction",          12000, ANY_STREAM, on_kernel_function, KERNEL_FUNCTION) \
    X(cuFuncSetAttribute,               "cuFuncSetAttribute",            9000, ANY_STREAM, on_function_attribute, FUNCTION_ATTRIBUTE) \
    X(cuFuncSetCacheConfig,             "cuFuncSetCacheConfig",          3000, ANY_STREAM, on_function_cache, FUNCTION_CACHE) \
    X(cuFuncSetSharedMemConfig,         "cuFuncSetSharedMemConfig",      4020, ANY_STREAM, on_function_banks, FUNCTION_BANKS) \
    X(cuKernelSetAttribute,             "cuKernelSetAttribute",         12000, ANY_STREAM, on_kernel_attribute, KERNEL_ATTRIBUTE) \
    X(cuKernelSetCacheConfig,           "cuKernelSetCacheConfig",       12000, ANY_STREAM, on_kernel_cache, KERNEL_CACHE) \
    X(cuLaunchKernel,                   "cuLaunchKernel",               4000, LEGACY,     on_launch, LAUNCH) \
    X(cuLaunchKernel_ptsz,              "cuLaunchKernel",               7000, PER_THREAD, on_launch, LAUNCH) \
    X(cuLaunchKernelEx,                 "cuLaunchKernelEx",            11060, LEGACY,     on_launch_ex, LAUNCH_EX) \
    X(cuLaunchKernelEx_ptsz,            "cuLaunchKernelEx",            11060, PER_THREAD, on_launch_ex, LAUNCH_EX) \
    X(cuLaunchCooperativeKernel,        "cuLaunchCooperativeKernel",    9000, LEGACY,     on_cooperative, COOPERATIVE) \
    X(cuLaunchCooperativeKernel_ptsz,   "cuLaunchCooperativeKernel",    9000, PER_THREAD, on_cooperative, COOPERATIVE) \
    X(cuMemFree_v2,                     "cuMemFree",                    3020, ANY_STREAM, on_free, DEVICE_MEMORY) \
    X(cuIpcCloseMemHandle,              "cuIpcCloseMemHandle",          4010, ANY_STREAM, on_free, DEVICE_MEMORY) \
    X(cuMemFreeAsync,                   "cuMemFreeAsync",              11020, LEGACY,     on_free_in_order, FREE_IN_ORDER) \
    X(cuMemFreeAsync_ptsz,              "cuMemFreeAsync",              11020, PER_THREAD, on_free_in_order, FREE_IN_ORDER) \
    X(cuMemFreeHost,                    "cuMemFreeHost",                2000, ANY_STREAM, on_free_host, HOST_MEMORY) \
    X(cuMemHostUnregister,              "cuMemHostUnregister",          4000, ANY_STREAM, on_free_host, HOST_MEMORY) \
    X(cuMemUnmap,                       "cuMemUnmap",                  10020, ANY_STREAM, on_unmap, UNMAP) \
    X(cuStreamDestroy,                  "cuStreamDestroy",              2000, ANY_STREAM, on_stream_destroy, STREAM) \
    X(cuStreamDestroy_v2,               "cuStreamDestroy",              4000, ANY_STREAM, on_stream_destroy, STREAM) \
    X(cuStreamBeginCapture,             "cuStreamBeginCapture",        10000, LEGACY,     on_begin_capture_v1, STREAM) \
    X(cuStreamBeginCapture_ptsz,        "cuStreamBeginCapture",        10000, PER_THREAD, on_begin_capture_v1, STREAM) \
    X(cuStreamBeginCapture_v2,          "cuStreamBeginCapture",         10010, LEGACY,     on_begin_capture, BEGIN_CAPTURE) \
    X(cuStreamBeginCapture_v2_ptsz,     "cuStreamBeginCapture",         10010, PER_THREAD, on_begin_capture, BEGIN_CAPTURE) \
    X(cuStreamBeginCaptureToGraph,      "cuStreamBeginCaptureToGraph",  12030, LEGACY,     on_capture_to_graph, CAPTURE_TO_GRAPH) \
    X(cuStreamBeginCaptureToGraph_ptsz, "cuStreamBeginCaptureToGraph",  12030, PER_THREAD, on_capture_to_graph, CAPTURE_TO_GRAPH) \
    X(cuStreamEndCapture,               "cuStreamEndCapture",           10000, LEGACY,     on_end_capture, END_CAPTURE) \
    X(cuStreamEndCapture_ptsz,          "cuStreamEndCapture",           10000, PER_THREAD, on_end_capture, END_CAPTURE) \
    X(cuGraphInstantiate,               "cuGraphInstantiate",          10000, ANY_STREAM, on_instantiate_v1, INSTANTIATE_V1) \
    X(cuGraphInstantiate_v2,            "cuGraphInstantiate",          11000, ANY_STREAM, on_instantiate_v1, INSTANTIATE_V1) \
    X(cuGraphInstantiateWithFlags,      "cuGraphInstantiateWithFlags", 11040, ANY_STREAM, on_instantiate_flags, INSTANTIATE_FLAGS) \
    X(cuGraphInstantiateWithParams,     "cuGraphInstantiateWithParams",12000, LEGACY,     on_instantiate_params, INSTANTIATE_PARAMS) \
    X(cuGraphInstantiateWithParams_ptsz, \
      "cuGraphInstantiateWithParams",                                12000, PER_THREAD, on_instantiate_params, INSTANTIATE_PARAMS) \
    X(cuGraphLaunch,                    "cuGraphLaunch",               10000, LEGACY,     on_graph_launch, GRAPH_LAUNCH) \
    X(cuGraphLaunch_ptsz,               "cuGraphLaunch",               10000, PER_THREAD, on_graph_launch, GRAPH_LAUNCH) \
    X(cuGraphDestroy,                   "cuGraphDestroy",              10000, ANY_STREAM, on_graph_destroy, GRAPH) \
    X(cuGraphDestroyNode,               "cuGraphDestroyNode",          10000, ANY_STREAM, on_node_destroy, NODE) \
    X(cuGraphExecDestroy,               "cuGraphExecDestroy",          10000, ANY_STREAM, on_executable_destroy, EXECUTABLE) \
    X(cuGraphExecUpdate,                "cuGraphExecUpdate",           10020, ANY_STREAM, on_update_v1, UPDATE_V1) \
    X(cuGraphExecUpdate_v2,             "cuGraphExecUpdate",           12000, ANY_STREAM, on_update_v2, UPDATE_V2) \
    X(cuGraphNodeSetEnabled,            "cuGraphNodeSetEnabled",       11060, ANY_STREAM, on_set_enabled, SET_ENABLED) \
    X(cuGraphExecNodeSetParams,         "cuGraphExecNodeSetParams",    12020, ANY_STREAM, on_set_node, SET_NODE) \
    X(cuGraphExecKernelNodeSetParams, \
      "cuGraphExecKernelNodeSetParams",                              10010, ANY_STREAM, on_set_kernel_v1, SET_KERNEL_V1) \
    X(cuGraphExecKernelNodeSetParams_v2, \
      "cuGraphExecKernelNodeSetParams",                              12000, ANY_STREAM, on_set_kernel_v2, SET_KERNEL_V2) \
    X(cuGraphExecMemcpyNodeSetParams, \
      "cuGraphExecMemcpyNodeSetParams",                              10020, ANY_STREAM, on_set_copy, SET_COPY) \
    X(cuGraphExecMemsetNodeSetParams, \
      "cuGraphExecMemsetNodeSetParams",                              10020, ANY_STREAM, on_set_fill, SET_FILL) \
    X(cuGraphExecHostNodeSetParams,     "cuGraphExecHostNodeSetParams",10020, ANY_STREAM, on_set_host, SET_HOST) \
    X(cuGraphExecChildGraphNodeSetParams, \
      "cuGraphExecChildGraphNodeSetParams",                          11010, ANY_STREAM, on_set_child, SET_CHILD) \
    X(cuGraphExecEventRecordNodeSetEvent, \
      "cuGraphExecEventRecordNodeSetEvent",                          11010, ANY_STREAM, on_set_record, SET_EVENT) \
    X(cuGraphExecEventWaitNodeSetEvent, \
      "cuGraphExecEventWaitNodeSetEvent",                            11010, ANY_STREAM, on_set_wait, SET_EVENT) \
    X(cuGraphExecExternalSemaphoresSignalNodeSetParams, \
      "cuGraphExecExternalSemaphoresSignalNodeSetParams",            11020, ANY_STREAM, on_set_signals, SET_SIGNALS) \
    X(cuGraphExecExternalSemaphoresWaitNodeSetParams, \
      "cuGraphExecExternalSemaphoresWaitNodeSetParams",              11020, ANY_STREAM, on_set_waits, SET_WAITS) \
    X(cuGraphExecBatchMemOpNodeSetParams, \
      "cuGraphExecBatchMemOpNodeSetParams",                          11070, ANY_STREAM, on_set_operations, SET_OPERATIONS) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor,                                                                     \
      "cuOccupancyMaxActiveBlocksPerMultiprocessor",                     6050, ANY_STREAM, on_occupancy, OCCUPANCY) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,                                                            \
      "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",            7000, ANY_STREAM, on_occupancy_flags, OCCUPANCY_FLAGS) \
    X(cuOccupancyMaxPotentialBlockSize, "cuOccupancyMaxPotentialBlockSize", 6050, ANY_STREAM, on_best_block, BEST_BLOCK) \
    X(cuOccupancyMaxPotentialBlockSizeWithFlags,                                                                       \
      "cuOccupancyMaxPotentialBlockSizeWithFlags",                       7000, ANY_STREAM, on_best_block_flags, BEST_BLOCK_FLAGS) \
    X(cuOccupancyMaxActiveClusters,     "cuOccupancyMaxActiveClusters", 11070, ANY_STREAM, on_cluster_occupancy, CLUSTER_OCCUPANCY)

// clang-format on

#define HOOK_ID(symbol, ...) HOOK_##symbol,
enum hook_id { HOOKS(HOOK_ID) HOOK_COUNT };

enum stream_mode { ANY_STREAM, LEGACY, PER_THREAD };

struct route {
    void *next;      /* what to forward to */
    bool per_thread; /* stream 0 is this thread's */
};

/* The parameters of a handler with that signature, and its call of what comes after us. */
#define HANDLER(SIGNATURE) struct route route, SIGNATURE(DECLARED)
#define FORWARD(SIGNATURE) CALL_AS(SIGNATURE, route.next)(SIGNATURE(PASSED))

#define DECLARE_HANDLER(symbol, name, version, streams, handler, SIGNATURE) CUresult handler(HANDLER(SIGNATURE));
HOOKS(DECLARE_HANDLER) // NOLINT(readability-redundant-declaration): several rows share a handler

struct hook {
    const char *symbol;
    const char *look_up_name;
    int first_version;
    enum stream_mode streams;
};

extern const struct hook hooks[HOOK_COUNT];

/* The next definition after ours, or the driver's; NULL if there is none. */
void *hook_next(enum hook_id id);

/* The driver's own definition; NULL if it has none. */
void *hook_export(enum hook_id id);

/*
 * Another preload may export the same name, and find "the real one" by a look-up that we answer. With one wrapper for
 * both routes the two of us would call each other for ever.
 */
struct wrappers {
    void *exported; /* forwards to hook_next() */
    void *detour;   /* forwards to what a look-up returned, where that is something else */
};

/* The one to give to a caller whose look-up found `real`. */
void *hook_wrapper_for(enum hook_id id, const struct wrappers *own, void *real);
void *hook_looked_up(enum hook_id id);

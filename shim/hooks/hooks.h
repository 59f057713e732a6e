/*
 * The one table of the calls that we intercept. It gives the exported wrappers, the answers to dlsym and
 * cuGetProcAddress, and the handlers' prototypes.
 *
 * A row is: the exported name; its name, first version and stream mode in cuGetProcAddress; the handler; its signature.
 * A handler gets the function to forward to, and then the call's arguments.
 */
#pragma once

#include "driver/cuda_api.h"

#include <stdbool.h>

// clang-format off
#define HOOKS(X) HANDLED_HOOKS(X) LAUNCH_HOOKS(X)

/* These have their form in the place of a handler: a call more would show in the cost of every launch. */
#define LAUNCH_HOOKS(X) \
    X(cuLaunchKernel,                   "cuLaunchKernel",                4000, LEGACY,     LAUNCH_PLAIN, LAUNCH) \
    X(cuLaunchKernel_ptsz,              "cuLaunchKernel",                7000, PER_THREAD, LAUNCH_PLAIN, LAUNCH) \
    X(cuLaunchKernelEx,                 "cuLaunchKernelEx",             11060, LEGACY,     LAUNCH_CONFIGURED, LAUNCH_EX) \
    X(cuLaunchKernelEx_ptsz,            "cuLaunchKernelEx",             11060, PER_THREAD, LAUNCH_CONFIGURED, LAUNCH_EX) \
    X(cuLaunchCooperativeKernel,        "cuLaunchCooperativeKernel",     9000, LEGACY,     LAUNCH_COOPERATIVE, COOPERATIVE) \
    X(cuLaunchCooperativeKernel_ptsz,   "cuLaunchCooperativeKernel",     9000, PER_THREAD, LAUNCH_COOPERATIVE, COOPERATIVE)

#define HANDLED_HOOKS(X)                                                                                               \
    X(cuGetProcAddress,                 "cuGetProcAddress",             11030, ANY_STREAM, on_look_up_v1, LOOK_UP_V1) \
    X(cuGetProcAddress_v2,              "cuGetProcAddress",             12000, ANY_STREAM, on_look_up_v2, LOOK_UP_V2) \
    X(cuInit,                           "cuInit",                        2000, ANY_STREAM, on_init, INIT) \
    X(cuModuleLoad,                     "cuModuleLoad",                  2000, ANY_STREAM, on_module_file, MODULE_FILE) \
    X(cuModuleLoadData,                 "cuModuleLoadData",              2000, ANY_STREAM, on_module_data, MODULE_DATA) \
    X(cuModuleLoadDataEx,               "cuModuleLoadDataEx",            2010, ANY_STREAM, on_module_data_ex, MODULE_DATA_EX) \
    X(cuModuleLoadFatBinary,            "cuModuleLoadFatBinary",         2000, ANY_STREAM, on_module_fatbin, MODULE_DATA) \
    X(cuLibraryLoadData,                "cuLibraryLoadData",            12000, ANY_STREAM, on_library_data, LIBRARY_DATA) \
    X(cuLibraryLoadFromFile,            "cuLibraryLoadFromFile",        12000, ANY_STREAM, on_library_file, LIBRARY_FILE) \
    X(cuModuleUnload,                   "cuModuleUnload",                2000, ANY_STREAM, on_module_unload, MODULE) \
    X(cuLibraryUnload,                  "cuLibraryUnload",              12000, ANY_STREAM, on_library_unload, LIBRARY) \
    X(cuCtxDestroy,                     "cuCtxDestroy",                  2000, ANY_STREAM, on_context_destroy, CONTEXT) \
    X(cuCtxDestroy_v2,                  "cuCtxDestroy",                  4000, ANY_STREAM, on_context_destroy, CONTEXT) \
    X(cuCtxDetach,                      "cuCtxDetach",                   2000, ANY_STREAM, on_context_detach, CONTEXT) \
    X(cuGreenCtxDestroy,                "cuGreenCtxDestroy",            12040, ANY_STREAM, on_green_destroy, GREEN_CONTEXT) \
    X(cuDevicePrimaryCtxReset,          "cuDevicePrimaryCtxReset",       7000, ANY_STREAM, on_primary_reset, DEVICE) \
    X(cuDevicePrimaryCtxReset_v2,       "cuDevicePrimaryCtxReset",      11000, ANY_STREAM, on_primary_reset, DEVICE) \
    X(cuDevicePrimaryCtxRelease,        "cuDevicePrimaryCtxRelease",     7000, ANY_STREAM, on_primary_release, DEVICE) \
    X(cuDevicePrimaryCtxRelease_v2,     "cuDevicePrimaryCtxRelease",    11000, ANY_STREAM, on_primary_release, DEVICE) \
    X(cuModuleGetFunction,              "cuModuleGetFunction",           2000, ANY_STREAM, on_get_function, GET_FUNCTION) \
    X(cuModuleEnumerateFunctions,       "cuModuleEnumerateFunctions",   12040, ANY_STREAM, on_list_functions, LIST_FUNCTIONS) \
    X(cuLibraryGetKernel,               "cuLibraryGetKernel",           12000, ANY_STREAM, on_get_kernel, GET_KERNEL) \
    X(cuLibraryEnumerateKernels,        "cuLibraryEnumerateKernels",    12040, ANY_STREAM, on_list_kernels, LIST_KERNELS) \
    X(cuLibraryGetModule,               "cuLibraryGetModule",           12000, ANY_STREAM, on_get_module, GET_MODULE) \
    X(cuKernelGetFunction,              "cuKernelGetFunction",          12000, ANY_STREAM, on_kernel_function, KERNEL_FUNCTION) \
    X(cuFuncSetAttribute,               "cuFuncSetAttribute",            9000, ANY_STREAM, on_function_attribute, FUNCTION_ATTRIBUTE) \
    X(cuFuncSetCacheConfig,             "cuFuncSetCacheConfig",          3000, ANY_STREAM, on_function_cache, FUNCTION_CACHE) \
    X(cuFuncSetSharedMemConfig,         "cuFuncSetSharedMemConfig",      4020, ANY_STREAM, on_function_banks, FUNCTION_BANKS) \
    X(cuKernelSetAttribute,             "cuKernelSetAttribute",         12000, ANY_STREAM, on_kernel_attribute, KERNEL_ATTRIBUTE) \
    X(cuKernelSetCacheConfig,           "cuKernelSetCacheConfig",       12000, ANY_STREAM, on_kernel_cache, KERNEL_CACHE) \
    X(cuStreamBeginCapture_v2,          "cuStreamBeginCapture",         10010, LEGACY,     on_begin_capture, BEGIN_CAPTURE) \
    X(cuStreamBeginCapture_v2_ptsz,     "cuStreamBeginCapture",         10010, PER_THREAD, on_begin_capture, BEGIN_CAPTURE) \
    X(cuStreamBeginCaptureToGraph,      "cuStreamBeginCaptureToGraph",  12030, LEGACY,     on_capture_to_graph, CAPTURE_TO_GRAPH) \
    X(cuStreamBeginCaptureToGraph_ptsz, "cuStreamBeginCaptureToGraph",  12030, PER_THREAD, on_capture_to_graph, CAPTURE_TO_GRAPH) \
    X(cuStreamEndCapture,               "cuStreamEndCapture",           10000, LEGACY,     on_end_capture, END_CAPTURE) \
    X(cuStreamEndCapture_ptsz,          "cuStreamEndCapture",           10000, PER_THREAD, on_end_capture, END_CAPTURE) \
    X(cuGraphAddKernelNode,             "cuGraphAddKernelNode",         10000, ANY_STREAM, on_kernel_node_v1, KERNEL_NODE_V1) \
    X(cuGraphAddKernelNode_v2,          "cuGraphAddKernelNode",         12000, ANY_STREAM, on_kernel_node_v2, KERNEL_NODE_V2) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor,                                                                     \
      "cuOccupancyMaxActiveBlocksPerMultiprocessor",                     6050, ANY_STREAM, on_occupancy, OCCUPANCY) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,                                                            \
      "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",            7000, ANY_STREAM, on_occupancy_flags, OCCUPANCY_FLAGS) \
    X(cuOccupancyMaxPotentialBlockSize, "cuOccupancyMaxPotentialBlockSize", 6050, ANY_STREAM, on_best_block, BEST_BLOCK) \
    X(cuOccupancyMaxPotentialBlockSizeWithFlags,                                                                       \
      "cuOccupancyMaxPotentialBlockSizeWithFlags",                       7000, ANY_STREAM, on_best_block_flags, BEST_BLOCK_FLAGS) \
    X(cuOccupancyMaxActiveClusters,     "cuOccupancyMaxActiveClusters", 11070, ANY_STREAM, on_cluster_occupancy, CLUSTER_OCCUPANCY)

/* Each signature lists P(type, name). */
#define LOOK_UP_V1(P) P(const char *, name), P(void **, found), P(int, version), P(cuuint64_t, flags)
#define LOOK_UP_V2(P) LOOK_UP_V1(P), P(CUdriverProcAddressQueryResult *, status)
#define INIT(P) P(unsigned, flags)
#define JIT_OPTIONS(P) P(CUjit_option *, options), P(void **, values)
#define LIBRARY_OPTIONS(P) JIT_OPTIONS(P), P(unsigned, count), P(CUlibraryOption *, library_options), \
    P(void **, library_values), P(unsigned, library_count)
#define MODULE_FILE(P) P(CUmodule *, module), P(const char *, path)
#define MODULE_DATA(P) P(CUmodule *, module), P(const void *, image)
#define MODULE_DATA_EX(P) MODULE_DATA(P), P(unsigned, count), JIT_OPTIONS(P)
#define LIBRARY_DATA(P) P(CUlibrary *, library), P(const void *, image), LIBRARY_OPTIONS(P)
#define LIBRARY_FILE(P) P(CUlibrary *, library), P(const char *, path), LIBRARY_OPTIONS(P)
#define MODULE(P) P(CUmodule, module)
#define LIBRARY(P) P(CUlibrary, library)
#define CONTEXT(P) P(CUcontext, context)
#define GREEN_CONTEXT(P) P(CUgreenCtx, green)
#define DEVICE(P) P(CUdevice, device)
#define GET_FUNCTION(P) P(CUfunction *, function), MODULE(P), P(const char *, name)
#define LIST_FUNCTIONS(P) P(CUfunction *, functions), P(unsigned, count), MODULE(P)
#define GET_KERNEL(P) P(CUkernel *, kernel), LIBRARY(P), P(const char *, name)
#define LIST_KERNELS(P) P(CUkernel *, kernels), P(unsigned, count), LIBRARY(P)
#define GET_MODULE(P) P(CUmodule *, module), LIBRARY(P)
#define KERNEL_FUNCTION(P) P(CUfunction *, function), P(CUkernel, kernel)
#define FUNCTION_ATTRIBUTE(P) P(CUfunction, function), P(CUfunction_attribute, attribute), P(int, value)
#define FUNCTION_CACHE(P) P(CUfunction, function), P(CUfunc_cache, config)
#define FUNCTION_BANKS(P) P(CUfunction, function), P(CUsharedconfig, config)
#define KERNEL_ATTRIBUTE(P) P(CUfunction_attribute, attribute), P(int, value), P(CUkernel, kernel), DEVICE(P)
#define KERNEL_CACHE(P) P(CUkernel, kernel), P(CUfunc_cache, config), DEVICE(P)
#define COOPERATIVE(P) P(CUfunction, function), P(unsigned, grid_x), P(unsigned, grid_y), P(unsigned, grid_z), \
    P(unsigned, block_x), P(unsigned, block_y), P(unsigned, block_z), P(unsigned, shared), P(CUstream, stream), \
    P(void **, parameters)
#define LAUNCH(P) COOPERATIVE(P), P(void **, extra)
#define LAUNCH_EX(P) P(const CUlaunchConfig *, config), P(CUfunction, function), P(void **, parameters), P(void **, extra)
#define BEGIN_CAPTURE(P) P(CUstream, stream), P(CUstreamCaptureMode, mode)
#define CAPTURE_TO_GRAPH(P) P(CUstream, stream), P(CUgraph, graph), P(const CUgraphNode *, after), \
    P(const CUgraphEdgeData *, edges), P(size_t, count), P(CUstreamCaptureMode, mode)
#define END_CAPTURE(P) P(CUstream, stream), P(CUgraph *, graph)
#define NEW_NODE(P) P(CUgraphNode *, node), P(CUgraph, graph), P(const CUgraphNode *, after), P(size_t, count)
#define KERNEL_NODE_V1(P) NEW_NODE(P), P(const CUDA_KERNEL_NODE_PARAMS_v1 *, parameters)
#define KERNEL_NODE_V2(P) NEW_NODE(P), P(const CUDA_KERNEL_NODE_PARAMS_v2 *, parameters)
#define OCCUPANCY(P) P(int *, blocks), P(CUfunction, function), P(int, threads), P(size_t, shared)
#define OCCUPANCY_FLAGS(P) OCCUPANCY(P), P(unsigned, flags)
#define BEST_BLOCK(P) P(int *, grid), P(int *, block), P(CUfunction, function), P(CUoccupancyB2DSize, shared_for), \
    P(size_t, shared), P(int, limit)
#define BEST_BLOCK_FLAGS(P) BEST_BLOCK(P), P(unsigned, flags)
#define CLUSTER_OCCUPANCY(P) P(int *, clusters), P(CUfunction, function), P(const CUlaunchConfig *, config)
// clang-format on

#define DECLARED(type, name) type name
#define PASSED(type, name) name

/* The parameters of a handler with that signature, and its call of what comes after us. */
#define HANDLER(SIGNATURE) void *next, SIGNATURE(DECLARED)
#define FORWARD(SIGNATURE) ((CUresult(*)(SIGNATURE(DECLARED)))next)(SIGNATURE(PASSED))

#define DECLARE_HANDLER(symbol, name, version, streams, handler, SIGNATURE) CUresult handler(HANDLER(SIGNATURE));
HANDLED_HOOKS(DECLARE_HANDLER) // NOLINT(readability-redundant-declaration): several rows share a handler

#define HOOK_ID(symbol, ...) HOOK_##symbol,
enum hook_id { HOOKS(HOOK_ID) HOOK_COUNT };

enum stream_mode { ANY_STREAM, LEGACY, PER_THREAD };

struct hook {
    const char *symbol;
    const char *look_up_name;
    int first_version;
    enum stream_mode streams;
    void *exported; /* forwards to the next definition of the symbol */
    void *detour;   /* forwards to what a look-up returned, where that is something else */
};

extern const struct hook hooks[HOOK_COUNT];

/* The next definition after ours, or the driver's; NULL if there is none. */
void *hook_next(enum hook_id id);

/* The driver's own definition; NULL if it has none. */
void *hook_export(enum hook_id id);

/* The wrapper to give to a caller whose look-up found `real`. */
void *hook_wrapper_for(enum hook_id id, void *real);

/* The parameters of the calls that we intercept. */
#pragma once

#include "driver/cuda_api.h"
#include "host/lock.h"

// clang-format off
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
#define LINK_INPUT(P) P(CUlinkState, link), P(CUjitInputType, type)
#define LINK_DATA(P) LINK_INPUT(P), P(void *, image), P(size_t, size), P(const char *, name), P(unsigned, count), \
    JIT_OPTIONS(P)
#define LINK_FILE(P) LINK_INPUT(P), P(const char *, path), P(unsigned, count), JIT_OPTIONS(P)
#define MODULE(P) P(CUmodule, module)
#define LIBRARY(P) P(CUlibrary, library)
#define CONTEXT(P) P(CUcontext, context)
#define GREEN_CONTEXT(P) P(CUgreenCtx, green)
#define DEVICE(P) P(CUdevice, device)
#define RETAIN(P) P(CUcontext *, context), DEVICE(P)
#define GET_FUNCTION(P) P(CUfunction *, function), MODULE(P), P(const char *, name)
#define LIST_FUNCTIONS(P) P(CUfunction *, functions), P(unsigned, count), MODULE(P)
#define GET_KERNEL(P) P(CUkernel *, kernel), LIBRARY(P), P(const char *, name)
#define LIST_KERNELS(P) P(CUkernel *, kernels), P(unsigned, count), LIBRARY(P)
#define GET_MODULE(P) P(CUmodule *, module), LIBRARY(P)
#define GET_VARIABLE(P) P(CUdeviceptr *, address), P(size_t *, size), LIBRARY(P), P(const char *, name)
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
#define STREAM(P) P(CUstream, stream)
#define DEVICE_MEMORY(P) P(CUdeviceptr, address)
#define HOST_MEMORY(P) P(void *, address)
#define FREE_IN_ORDER(P) DEVICE_MEMORY(P), STREAM(P)
#define UNMAP(P) DEVICE_MEMORY(P), P(size_t, size)
#define BEGIN_CAPTURE(P) STREAM(P), P(CUstreamCaptureMode, mode)
#define CAPTURE_TO_GRAPH(P) P(CUstream, stream), P(CUgraph, graph), P(const CUgraphNode *, after), \
    P(const CUgraphEdgeData *, edges), P(size_t, count), P(CUstreamCaptureMode, mode)
#define END_CAPTURE(P) P(CUstream, stream), P(CUgraph *, graph)
#define GRAPH(P) P(CUgraph, graph)
#define NODE(P) P(CUgraphNode, node)
#define EXECUTABLE(P) P(CUgraphExec, executable)
#define INSTANTIATE(P) P(CUgraphExec *, executable), GRAPH(P)
#define INSTANTIATE_V1(P) INSTANTIATE(P), P(CUgraphNode *, culprit), P(char *, log), P(size_t, log_size)
#define INSTANTIATE_FLAGS(P) INSTANTIATE(P), P(unsigned long long, flags)
#define INSTANTIATE_PARAMS(P) INSTANTIATE(P), P(CUDA_GRAPH_INSTANTIATE_PARAMS *, parameters)
#define GRAPH_LAUNCH(P) EXECUTABLE(P), STREAM(P)
#define UPDATE_V1(P) EXECUTABLE(P), GRAPH(P), P(CUgraphNode *, culprit), P(CUgraphExecUpdateResult *, outcome)
#define UPDATE_V2(P) EXECUTABLE(P), GRAPH(P), P(CUgraphExecUpdateResultInfo *, outcome)
#define SET(P) EXECUTABLE(P), NODE(P)
#define SET_ENABLED(P) SET(P), P(unsigned, enabled)
#define SET_NODE(P) SET(P), P(CUgraphNodeParams *, parameters)
#define SET_KERNEL_V1(P) SET(P), P(const CUDA_KERNEL_NODE_PARAMS_v1 *, parameters)
#define SET_KERNEL_V2(P) SET(P), P(const CUDA_KERNEL_NODE_PARAMS_v2 *, parameters)
#define SET_COPY(P) SET(P), P(const CUDA_MEMCPY3D *, parameters), CONTEXT(P)
#define SET_FILL(P) SET(P), P(const CUDA_MEMSET_NODE_PARAMS *, parameters), CONTEXT(P)
#define SET_HOST(P) SET(P), P(const CUDA_HOST_NODE_PARAMS *, parameters)
#define SET_CHILD(P) SET(P), GRAPH(P)
#define SET_EVENT(P) SET(P), P(CUevent, event)
#define SET_SIGNALS(P) SET(P), P(const CUDA_EXT_SEM_SIGNAL_NODE_PARAMS *, parameters)
#define SET_WAITS(P) SET(P), P(const CUDA_EXT_SEM_WAIT_NODE_PARAMS *, parameters)
#define SET_OPERATIONS(P) SET(P), P(const CUDA_BATCH_MEM_OP_NODE_PARAMS *, parameters)
#define OCCUPANCY(P) P(int *, blocks), P(CUfunction, function), P(int, threads), P(size_t, shared)
#define OCCUPANCY_FLAGS(P) OCCUPANCY(P), P(unsigned, flags)
#define BEST_BLOCK(P) P(int *, grid), P(int *, block), P(CUfunction, function), P(CUoccupancyB2DSize, shared_for), \
    P(size_t, shared), P(int, limit)
#define BEST_BLOCK_FLAGS(P) BEST_BLOCK(P), P(unsigned, flags)
#define CLUSTER_OCCUPANCY(P) P(int *, clusters), P(CUfunction, function), P(const CUlaunchConfig *, config)
// clang-format on

#define DECLARED(type, name) type name
#define PASSED(type, name) name

/* A function pointer with that signature. No lock of ours is held while it runs. */
#define CALL_AS(SIGNATURE, function) (assert_nothing_locked(), (CUresult(*)(SIGNATURE(DECLARED)))(function))

#include "driver.h"

#include <inttypes.h>
#include <stdio.h>

#define SHARED_PER_BLOCK (99u * 1024)
#define SHARED_WITHOUT_OPT_IN (48u * 1024)
#define REGISTERS_PER_SM 65536u

static CUfunction in_context(CUfunction function, CUcontext context)
{
    return function->kernel ? function : function_in_context(function, context);
}

static CUresult set_attribute(CUfunction function, int attribute, int value)
{
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
        function->shared + (unsigned)value > SHARED_PER_BLOCK)
        return CUDA_ERROR_INVALID_VALUE;
    function->attributes[attribute] = value;
    return CUDA_SUCCESS;
}

API cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    BEGIN_CALL;
    return set_attribute(in_context(function, current_context()), (int)attribute, value);
}

API cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config)
{
    BEGIN_CALL;
    in_context(function, current_context())->cache = (int)config;
    return CUDA_SUCCESS;
}

API cuFuncSetSharedMemConfig(CUfunction function, CUsharedconfig config)
{
    BEGIN_CALL;
    record(__func__, "\"module\": %u, \"config\": %d", function->module->id, (int)config);
    return CUDA_SUCCESS;
}

#ifndef WITHOUT_LIBRARIES
API cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device)
{
    BEGIN_CALL;
    (void)device;
    return set_attribute((CUfunction)kernel, (int)attribute, value);
}

API cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice device)
{
    BEGIN_CALL;
    (void)device;
    ((CUfunction)kernel)->cache = (int)config;
    return CUDA_SUCCESS;
}
#endif

static int attribute_of(CUfunction function, int attribute)
{
    return function->attributes[attribute] ? function->attributes[attribute] : function->kernel->attributes[attribute];
}

static unsigned blocks_that_fit(CUfunction function, unsigned threads)
{
    const unsigned by_registers = REGISTERS_PER_SM / ((function->registers + 8) / 8 * 8 * threads),
                   by_threads = 1536 / threads;

    return by_registers < by_threads ? by_registers : by_threads;
}

API cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared)
{
    BEGIN_CALL;
    (void)shared;
    *blocks = (int)blocks_that_fit(function, (unsigned)threads);
    return CUDA_SUCCESS;
}

API cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function, int threads, size_t shared,
                                                         unsigned flags)
{
    (void)flags;
    return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}

API cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction function, CUoccupancyB2DSize shared_for,
                                     size_t shared, int limit)
{
    (void)shared_for, (void)limit;
    return cuOccupancyMaxActiveBlocksPerMultiprocessor(grid, function, *block = 256, shared);
}

API cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, CUfunction function, CUoccupancyB2DSize shared_for,
                                              size_t shared, int limit, unsigned flags)
{
    (void)flags;
    return cuOccupancyMaxPotentialBlockSize(grid, block, function, shared_for, shared, limit);
}

API cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config)
{
    return cuOccupancyMaxActiveBlocksPerMultiprocessor(clusters, function, (int)config->blockDimX, 0);
}

/* What the kernel would see: the first word of each variable in bank 4, and of bank 3. */
static void record_launch(const char *call, CUfunction function, CUstream stream, const void *parameters,
                          bool by_kernel)
{
    const struct CUmod_st *module = function->module;
    char globals[512] = "";
    int length = 0, constant = 0;

    for (size_t i = 0; i < module->address_count && i < 16; i++)
        length += snprintf(globals + length, sizeof globals - (size_t)length, "%s%" PRIu64, i ? ", " : "",
                           module->addresses[i]);
    if (module->constants_size >= sizeof constant)
        memcpy(&constant, module->constants, sizeof constant);
    record(call,
           "\"launch\": \"%016" PRIx64
           "\", \"module\": %u, \"device\": %d, \"captured\": %d, \"addresses\": [%s], \"constant\": %d, "
           "\"dynamic_limit\": %d, \"carve_out\": %d, \"cache\": %d, \"by_kernel\": %d, \"parameters\": %" PRIuPTR,
           function->code_hash, module->id, function->context->device, stream->capturing, globals, constant,
           attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
           attribute_of(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT),
           function->cache ? function->cache : function->kernel->cache, by_kernel, (uintptr_t)parameters);
}

static CUresult launch(const char *call, CUfunction function, unsigned blocks, unsigned threads, unsigned shared,
                       CUstream given, void **parameters)
{
    CUstream stream = resolve_stream(given, strstr(call, "_ptsz"));
    CUcontext context = stream->context ? stream->context : current_context();
    const char *rejected = getenv("TEST_DRIVER_REJECT_LAUNCH");

    if (!function->module->alive)
        return violation("a kernel of an unloaded module was launched");
    if (function->kernel && (function->context != context || context != current_context()))
        return CUDA_ERROR_INVALID_HANDLE;

    const bool by_kernel = !function->kernel;
    function = in_context(function, context);

    const unsigned opted_in = (unsigned)attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    if (function->module->late_error)
        return function->module->late_error;
    if ((function->registers + 7) / 8 * 8 * threads > REGISTERS_PER_SM ||
        (rejected && function->code_hash == strtoull(rejected, NULL, 16)))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (shared > (opted_in ? opted_in : SHARED_WITHOUT_OPT_IN - function->shared))
        return CUDA_ERROR_INVALID_VALUE;
    if (strstr(call, "Cooperative") && blocks > 48 * blocks_that_fit(function, threads))
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    if (recording())
        record_launch(call, function, stream, parameters, by_kernel);
    /* So that a client can count its own launches. */
    const bool counts = parameters && getenv("TEST_DRIVER_COUNTS_LAUNCHES");
    if (counts)
        ++*(uint64_t *)parameters[0];
    if (!stream->capturing)
        clock_advance(function, blocks, parameters && !counts ? parameters[0] : NULL, stream);
    return CUDA_SUCCESS;
}

#define SHAPE                                                                                                   \
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared, CUstream stream, void **parameters

#define DEFINE_LAUNCHES(suffix)                                                                                        \
    API cuLaunchKernel##suffix(SHAPE, void **extra);                                                                   \
    API cuLaunchKernel##suffix(SHAPE, void **extra)                                                                    \
    {                                                                                                                  \
        BEGIN_CALL;                                                                                                    \
        return extra ? CUDA_ERROR_INVALID_VALUE                                                                        \
                     : launch(__func__, function, grid_x * grid_y * grid_z, block_x * block_y * block_z, shared,       \
                              stream, parameters);                                                                     \
    }                                                                                                                  \
    API cuLaunchCooperativeKernel##suffix(SHAPE);                                                                      \
    API cuLaunchCooperativeKernel##suffix(SHAPE)                                                                       \
    {                                                                                                                  \
        BEGIN_CALL;                                                                                                    \
        return launch(__func__, function, grid_x * grid_y * grid_z, block_x * block_y * block_z, shared, stream,       \
                      parameters);                                                                                     \
    }                                                                                                                  \
    API cuLaunchKernelEx##suffix(const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra);       \
    API cuLaunchKernelEx##suffix(const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra)        \
    {                                                                                                                  \
        BEGIN_CALL;                                                                                                    \
        return extra                                                                                                   \
                   ? CUDA_ERROR_INVALID_VALUE                                                                          \
                   : launch(__func__, function, c->gridDimX, c->blockDimX, c->sharedMemBytes, c->hStream, parameters); \
    }

DEFINE_LAUNCHES()
DEFINE_LAUNCHES(_ptsz)

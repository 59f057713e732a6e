/* Tells of calls that fail because a module has no code for the device, which is the commonest trouble on a new GPU. */
#pragma once

#include "driver/cuda_api.h"
#include "registry/origins.h"

struct failed_call {
    const char *name;
    CUresult result;
    const char *function; /* that was asked for, or NULL */
    bool loads;
};

static inline bool is_want_of_code(CUresult result)
{
    return result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
           result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
           result == CUDA_ERROR_JIT_COMPILATION_DISABLED;
}

/* Each says it, and writes the event. */
void no_code_in_module(const struct failed_call *call, const void *handle);
void no_code_in_source(const struct failed_call *call, const void *source, bool is_path);

/* Only the event, for a cause that the caller has found. */
void no_code_event(struct arena *arena, const struct failed_call *call, const struct origin *origin, unsigned sm,
                   const char *reason);

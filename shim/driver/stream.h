/* Streams as the program names them. */
#pragma once

#include "driver/cuda_api.h"

#include <pthread.h>
#include <stdbool.h>

/* A later stream may get the handle of one that is destroyed. */
extern _Atomic unsigned streams_destroyed;

/* Under a name that means the same to the calls without _ptsz, which are the ones that we make. */
static inline CUstream stream_named(CUstream given, bool per_thread)
{
    return given ? given : per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

static inline bool stream_is_default(CUstream stream)
{
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD;
}

/* Of a named stream, within its context. Never 0. */
static inline uintptr_t stream_identity(CUstream stream)
{
    return stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self() : (uintptr_t)stream;
}

/* NULL if it has none, and then a call on it will fail. */
CUcontext stream_context(CUstream stream);

/* True also if the driver does not say. */
bool stream_is_capturing(CUstream stream);

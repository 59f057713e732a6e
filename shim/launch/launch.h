/* The launch path. In the steady state it takes no lock and allocates nothing. */
#pragma once

#include "driver/cuda_api.h"
#include "timing/results.h"

#include <stdatomic.h>

/* How many reasons there are to look at launches: swapped kernels, open captures, the profile. */
extern _Atomic int launch_watchers __attribute__((visibility("hidden")));

static inline void launches_watch(int change)
{
    launch_watchers += change;
}

struct launch {
    void *next;
    enum { LAUNCH_PLAIN, LAUNCH_COOPERATIVE, LAUNCH_CONFIGURED } form;
    struct launch_shape shape;
    CUfunction function;
    CUstream stream; /* as given */
    bool per_thread; /* the default stream is this thread's */
    void **parameters, **extra;
    const CUlaunchConfig *config;
};

/* The stream under a name that means the same to the calls without _ptsz, which are the ones that we make. */
static inline CUstream launch_stream(const struct launch *launch)
{
    return !launch->stream && launch->per_thread ? CU_STREAM_PER_THREAD : launch->stream;
}

/* Whether cuLaunchKernelEx was given this attribute with a value other than 0. */
bool launch_has_attribute(const struct launch *launch, CUlaunchAttributeID id);

/* Makes the launch while something watches. */
CUresult launch_watched(const struct launch *launch);

/* Explains an unwatched launch's failure, if the kernel was spliced. Returns `result`. */
__attribute__((cold)) CUresult launch_failed(CUresult result, CUfunction function, uint64_t blocks, unsigned block_x,
                                             unsigned block_y, unsigned block_z, unsigned shared);

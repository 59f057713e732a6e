/* One call of any of the launch functions. */
#pragma once

#include "driver/stream.h"
#include "timing/results.h"

struct launch_call {
    void *next;
    enum { LAUNCH_PLAIN, LAUNCH_COOPERATIVE, LAUNCH_CONFIGURED } form;
    struct launch_shape shape;
    CUfunction function;
    CUstream given_stream, stream; /* the second as stream_named() */
    void **parameters, **extra;
    const CUlaunchConfig *config;
};

/* Whether cuLaunchKernelEx was given this attribute with a value other than 0. */
bool launch_has_attribute(const struct launch_call *call, CUlaunchAttributeID id);

static inline bool launch_may_overlap(const struct launch_call *call)
{
    return launch_has_attribute(call, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
}

/* What a kernel must be able to do for a launch, or for a node of a graph. */
struct launch_needs {
    struct launch_shape shape;
    uint32_t cluster[3]; /* zeros unless the launch gives it */
    uint32_t cooperative;
};

CUlaunchConfig launch_config_of(const struct launch_shape *shape);
struct launch_needs launch_call_needs(const struct launch_call *call);

CUresult launch_call_forward(const struct launch_call *call, CUfunction function);

/*
 * Likewise, with another shape. If `in_order`, the kernel does not start before the stream's earlier work has ended,
 * whatever the program allowed.
 */
CUresult launch_call_forward_as(const struct launch_call *call, CUfunction function, const struct launch_shape *shape,
                                bool in_order);

/* The launch of a graph: the program's own executable, or a twin of it. */
#pragma once

#include "driver/cuda_api.h"

struct graph_launch_call {
    void *next;
    CUgraphExec executable;
    CUstream given_stream, stream; /* the second as stream_named() */
};

CUresult launch_graph(const struct graph_launch_call *call);

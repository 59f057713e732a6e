/* Launches a graph in parts, with a pause around each kernel node that is recorded. */
#pragma once

#include "graphs/parts.h"
#include "record/recording.h"

/* Each costs two instantiations. Further ones wait for the graph's next launch. */
#define MOST_RECORDED_NODES 32u

struct due_nodes {
    uint32_t positions[MOST_RECORDED_NODES];
    struct due dues[MOST_RECORDED_NODES];
    size_t count;
};

/* Counts a launch of the claimed executable's kernels. */
void graph_find_due(const struct executable *executable, struct due_nodes *due);

struct graph_recording {
    struct executable *executable; /* whose context is current */
    const struct recipe *recipe;
    const struct due_nodes *due;
    CUstream stream;
    CUresult (*issue)(void *context, CUgraphExec part);
    void *context;
};

/* False if nothing has been launched, and then the caller has to. */
bool graph_launch_recorded(const struct graph_recording *request, CUresult *result);

/* Everything of a record but its memory. */
#pragma once

#include "cubin/function.h"
#include "driver/launch_call.h"
#include "record/record.h"
#include "registry/records.h"
#include "report/dump.h"

/* A launch, or a node of a graph. */
struct recorded_launch {
    struct handle *handle;
    struct context *context; /* which is current */
    CUstream stream;
    struct launch_needs needs;
    void **parameters, **extra;
    bool in_graph;
};

struct description {
    struct record record; /* whose only regions are the module's variables */
    parameter_list layout;
    struct dumped_cubin code;
};

bool describe_launch(struct arena *arena, const struct recorded_launch *launch, struct description *description,
                     struct error *err);

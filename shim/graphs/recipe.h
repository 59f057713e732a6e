/* How one launch of a graph is to differ from the program's. */
#pragma once

#include "driver/launch_call.h"
#include "graphs/executables.h"

struct choice {
    struct second_image *image;
    struct second_module *second; /* its first in the executable's context */
    bool runs;                    /* under A/B the original's turn has only the copies of constants and the events */
};

struct recipe {
    LIST(struct choice) choices; /* at most one for each kernel */
    bool times_choices, times_all;
};

/* Of a kernel node, from the mirror. */
bool node_read_launch(const struct graph_node *node, CUDA_KERNEL_NODE_PARAMS_v2 *parameters, struct launch_needs *needs,
                      struct error *err);

/* NULL if the recipe leaves the node's kernel alone. */
const struct choice *recipe_choice(const struct recipe *recipe, const struct graph_node *node);

/*
 * The node's parameters, with the function and shape of `second`. If that does not fit, it has been given up, and the
 * error is a passing one: a recipe without it will do.
 */
bool recipe_replace(const struct graph_node *node, struct second_image *image, struct second_module *second,
                    CUDA_KERNEL_NODE_PARAMS_v2 *parameters, struct error *err);

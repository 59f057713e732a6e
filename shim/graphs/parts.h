/* Cuts a graph into executables that do its work one after another, so that single kernels can be recorded. */
#pragma once

#include "graphs/recipe.h"

#define NO_TARGET SIZE_MAX

struct graph_part {
    CUgraphExec handle; /* destroyed with the arena */
    size_t target;      /* the one that it holds alone, or NO_TARGET */
};

typedef LIST(struct graph_part) part_list;

/* `targets` are positions of the claimed executable's nodes. */
bool parts_make(struct arena *arena, struct executable *executable, const struct recipe *recipe, const id_list *targets,
                part_list *parts, struct error *err);

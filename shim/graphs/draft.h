/* Edits a clone of the mirror as a recipe says, for a twin to be instantiated or updated from. */
#pragma once

#include "graphs/recipe.h"

/* The two event nodes around a kernel node. */
struct timed_node {
    CUgraphNode start, end;
    uint32_t position;
};

struct draft {
    CUgraph graph; /* the caller's to destroy, even on failure */
    struct outline outline;
    LIST(struct timed_node) timed;
    uint64_t layout; /* if two agree in it, one can be updated from the other */
    size_t node_count;
};

bool draft_make(struct arena *arena, struct executable *executable, const struct recipe *recipe, struct draft *draft,
                struct error *err);

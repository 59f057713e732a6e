/* Edits a clone of the mirror as a recipe says, for a twin to be instantiated or updated from. */
#pragma once

#include "graphs/recipe.h"

/* The two event nodes around a kernel node. */
struct timed_node {
    CUgraphNode start, end;
    uint32_t position;
};

typedef LIST(struct second_module *) second_module_list;

struct draft {
    CUgraph graph; /* the caller's to destroy, even on failure */
    struct outline outline;
    LIST(struct timed_node) timed;
    uint64_t layout; /* if two agree in it, one can be updated from the other */
    size_t node_count;
};

/*
 * A kernel that reads constants runs from a private second module, so that no other stream's copies reach it. They are
 * taken in order from `privates`, which grows in `kept` if it has too few.
 */
bool draft_make(struct arena *arena, const struct executable *executable, const struct recipe *recipe,
                struct arena *kept, second_module_list *privates, struct draft *draft, struct error *err);

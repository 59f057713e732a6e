/* Which function can call which, from .nv.callgraph. */
#pragma once

#include "cubin/cubin.h"

struct call_graph {
    const struct cubin *cubin;
    struct arena *arena;
    id_list *callees, *callers; /* by function id; a pointer can lead to any address-taken function of its prototype */
    id_list *direct_callees, *direct_callers;
    bool *address_taken; /* by function id */
    uint32_t *visited, visit;
};

struct call_graph call_graph_build(struct arena *arena, const struct cubin *cubin);

/* Replaces `reached` with `function` and then everything that it can call. */
void call_graph_reach(struct call_graph *graph, uint32_t function, id_list *reached);

/* Likewise, but not through pointers. */
void call_graph_reach_directly(struct call_graph *graph, uint32_t function, id_list *reached);

/* Replaces `reached` with `function` and then everything that can call it. */
void call_graph_reach_back(struct call_graph *graph, uint32_t function, id_list *reached);

/* Whether the last of those walks got there. */
static inline bool call_graph_reached(const struct call_graph *graph, uint32_t function)
{
    return graph->visited[function] == graph->visit;
}

/* The names of the kernels that call `function`, directly or not. */
text_list call_graph_calling_kernels(struct call_graph *graph, uint32_t function);

/* By function id: the largest sum of frames along a path from it, or UNBOUNDED_STACK under recursion. */
const uint32_t *call_graph_stacks(const struct call_graph *graph);

/* A graph's nodes in one list, with those of its children. A clone's list is in the same order. */
#pragma once

#include "base/arena.h"
#include "driver/cuda_api.h"

struct outline_node {
    CUgraphNode node;
    CUgraph graph; /* that holds it */
    CUgraphNodeType type;
    uint32_t parent;  /* the position of the node that holds its graph, plus 1; or 0 */
    bool conditional; /* in the body of a conditional node */
};

/* Between positions in the list. */
struct outline_edge {
    uint32_t from, to;
    CUgraphEdgeData data;
};

struct outline {
    LIST(struct outline_node) nodes;
    LIST(struct outline_edge) edges; /* those of one graph stand together */
    /*
     * An update pairs two graphs' last nodes in an order that the driver does not show, and from there goes by the
     * order of each node's dependencies. So it pairs by position if they agree in `structure`, and each has one last
     * node.
     */
    uint64_t structure;
    bool several_ends, child_has_several_ends;
    bool branches; /* some of its nodes may run side by side */
    bool has_memory_nodes, has_conditionals;
    bool hides_nodes; /* this driver does not show the bodies of conditionals */
};

bool outline_graph(struct arena *arena, CUgraph graph, struct outline *outline, struct error *err);

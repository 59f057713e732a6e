#include "graphs/outline.h"

#include "base/hash.h"
#include "base/table.h"
#include "driver/driver.h"
#include "timing/draw.h"

#define LISTING "a question about the graph"
#define MOST_NESTING 64u

struct walk {
    struct arena *arena;
    struct outline *outline;
    struct error *err;
};

static uint32_t position_of(const struct table *positions, CUgraphNode node)
{
    return (uint32_t)(uintptr_t)table_get(positions, span_of(&node, sizeof(CUgraphNode)));
}

static bool add_join(const struct walk *w, CUgraphNode node, const struct table *positions, size_t count)
{
    CUgraphNode *before = ARENA_NEW(w->arena, CUgraphNode, count);

    if (!driver_accepts(
            DRIVER(cuGraphNodeGetDependencies_v2)(node, before, ARENA_NEW(w->arena, CUgraphEdgeData, count), &count),
            LISTING, w->err))
        return false;
    for (size_t i = 0; i < count; i++)
        w->outline->structure = draw_bits(w->outline->structure, position_of(positions, before[i]));
    return true;
}

/* For the graph whose nodes are the last ones in the outline. */
static bool add_edges(const struct walk *w, CUgraph graph, const struct table *positions, size_t first)
{
    const size_t nodes = w->outline->nodes.count - first;
    size_t count = 0, ends = 0;

    if (!driver_accepts(DRIVER(cuGraphGetEdges_v2)(graph, NULL, NULL, NULL, &count), LISTING, w->err))
        return false;

    CUgraphNode *from = ARENA_NEW(w->arena, CUgraphNode, count), *to = ARENA_NEW(w->arena, CUgraphNode, count);
    CUgraphEdgeData *data = ARENA_NEW(w->arena, CUgraphEdgeData, count);
    uint32_t *leaves = ARENA_NEW(w->arena, uint32_t, nodes), *enters = ARENA_NEW(w->arena, uint32_t, nodes);
    if (count && !driver_accepts(DRIVER(cuGraphGetEdges_v2)(graph, from, to, data, &count), LISTING, w->err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct outline_edge edge = {position_of(positions, from[i]), position_of(positions, to[i]), data[i]};

        leaves[edge.from - first]++;
        enters[edge.to - first]++;
        LIST_PUSH(w->arena, w->outline->edges, edge);
    }
    for (size_t i = 0; i < nodes; i++) {
        ends += !leaves[i];
        w->outline->branches |= leaves[i] > 1 || enters[i] > 1;
        if (enters[i] > 1 && !add_join(w, w->outline->nodes.items[first + i].node, positions, enters[i]))
            return false;
    }
    w->outline->branches |= ends > 1;
    w->outline->several_ends |= ends > 1;
    w->outline->child_has_several_ends |= ends > 1 && first;
    return true;
}

static bool add_graph(const struct walk *w, CUgraph graph, uint32_t parent, bool conditional, unsigned depth);

// NOLINTBEGIN(misc-no-recursion): bounded by MOST_NESTING
static bool add_children(const struct walk *w, uint32_t position, unsigned depth)
{
    const struct outline_node parent = w->outline->nodes.items[position];
    CUgraphNodeParams parameters = {0};
    CUgraph child;

    if (parent.type == CU_GRAPH_NODE_TYPE_GRAPH)
        return driver_accepts(DRIVER(cuGraphChildGraphNodeGetGraph)(parent.node, &child), LISTING, w->err) &&
               add_graph(w, child, position + 1, parent.conditional, depth + 1);
    w->outline->has_memory_nodes |=
        parent.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || parent.type == CU_GRAPH_NODE_TYPE_MEM_FREE;
    if (parent.type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return true;
    w->outline->has_conditionals = true;
    if (DRIVER(cuGraphNodeGetParams)(parent.node, &parameters) != CUDA_SUCCESS || !parameters.conditional.phGraph_out)
        return w->outline->hides_nodes = true;
    for (unsigned i = 0; i < parameters.conditional.size; i++)
        if (!add_graph(w, parameters.conditional.phGraph_out[i], position + 1, true, depth + 1))
            return false;
    return true;
}

static bool add_graph(const struct walk *w, CUgraph graph, uint32_t parent, bool conditional, unsigned depth)
{
    struct outline *outline = w->outline;
    const size_t first = outline->nodes.count;
    struct table positions = {0};
    size_t count = 0;

    if (depth > MOST_NESTING)
        return refuse(w->err, "its graphs are nested more than %u deep, which is the limit", MOST_NESTING);
    if (!driver_accepts(DRIVER(cuGraphGetNodes)(graph, NULL, &count), LISTING, w->err))
        return false;

    CUgraphNode *nodes = ARENA_NEW(w->arena, CUgraphNode, count);
    if (count && !driver_accepts(DRIVER(cuGraphGetNodes)(graph, nodes, &count), LISTING, w->err))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct outline_node node = {nodes[i], graph, .parent = parent, .conditional = conditional};

        if (!driver_accepts(DRIVER(cuGraphNodeGetType)(node.node, &node.type), LISTING, w->err))
            return false;
        *table_slot(w->arena, &positions, span_of(&nodes[i], sizeof(CUgraphNode))) = (void *)(first + i);
        outline->structure = hash_more(outline->structure + depth, span_of(&node.type, sizeof node.type));
        LIST_PUSH(w->arena, outline->nodes, node);
    }
    if (!add_edges(w, graph, &positions, first))
        return false;
    for (size_t i = first; i < first + count; i++)
        if (!add_children(w, (uint32_t)i, depth))
            return false;
    return true;
}
// NOLINTEND(misc-no-recursion)

bool outline_graph(struct arena *arena, CUgraph graph, struct outline *outline, struct error *err)
{
    *outline = (struct outline){0};
    if (!add_graph(&(struct walk){arena, outline, err}, graph, 0, false, 0))
        return false;
    outline->structure = hash_more(outline->structure,
                                   span_of(outline->edges.items, outline->edges.count * sizeof *outline->edges.items));
    return true;
}

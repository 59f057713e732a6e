#include "graphs/parts.h"

#include "driver/driver.h"
#include "graphs/draft.h"

#define CUTTING "the cutting of its graph"

/* Where a node stands in one order that keeps every edge. A child graph takes the turns of its nodes. */
struct node_turns {
    uint32_t first, count;
    size_t target;
    bool disabled;
};

struct cutting {
    struct arena *arena;
    const struct executable *executable;
    CUgraph graph;
    struct outline outline;
    struct node_turns *turns; /* by position */
    uint32_t all_turns;
    struct error *err;
};

static void destroy_graph(void *graph)
{
    if (*(CUgraph *)graph)
        DRIVER(cuGraphDestroy)(*(CUgraph *)graph);
}

static void destroy_draft(void *draft)
{
    destroy_graph(&((struct draft *)draft)->graph);
}

/* A launch that is under way is not harmed: the driver frees it afterwards. */
static void destroy_executable(void *handle)
{
    if (*(CUgraphExec *)handle)
        DRIVER(cuGraphExecDestroy)(*(CUgraphExec *)handle);
}

/* Such a node may wait for what a branch beside it does, which a later part would hold. */
static bool may_wait_for_a_branch(const struct outline *outline)
{
    for (size_t i = 0; outline->branches && i < outline->nodes.count; i++)
        if (outline->nodes.items[i].type == CU_GRAPH_NODE_TYPE_HOST ||
            outline->nodes.items[i].type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP ||
            outline->nodes.items[i].type == CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT)
            return true;
    return false;
}

static id_list sort_by_edges(struct arena *arena, const struct outline *outline)
{
    uint32_t *awaited = ARENA_NEW(arena, uint32_t, outline->nodes.count);
    id_list *followers = ARENA_NEW(arena, id_list, outline->nodes.count), order = {0};

    for (size_t i = 0; i < outline->edges.count; i++) {
        awaited[outline->edges.items[i].to]++;
        LIST_PUSH(arena, followers[outline->edges.items[i].from], outline->edges.items[i].to);
    }
    for (uint32_t i = 0; i < outline->nodes.count; i++)
        if (!awaited[i])
            LIST_PUSH(arena, order, i);
    for (size_t done = 0; done < order.count; done++) {
        const id_list *next = &followers[order.items[done]];

        for (size_t i = 0; i < next->count; i++)
            if (--awaited[next->items[i]] == 0)
                LIST_PUSH(arena, order, next->items[i]);
    }
    return order;
}

/* The outline has a child graph's nodes after the node that holds it. */
static void give_turns(struct cutting *c)
{
    const struct outline_node *nodes = c->outline.nodes.items;
    const size_t count = c->outline.nodes.count;
    const id_list order = sort_by_edges(c->arena, &c->outline);
    uint32_t *taken = ARENA_NEW(c->arena, uint32_t, count + 1); /* by `parent` */

    for (size_t i = count; i-- > 0;) {
        c->turns[i].count = max32(c->turns[i].count, 1);
        if (nodes[i].parent)
            c->turns[nodes[i].parent - 1].count += c->turns[i].count;
    }
    for (size_t i = 0; i < order.count; i++) {
        c->turns[order.items[i]].first = taken[nodes[order.items[i]].parent];
        taken[nodes[order.items[i]].parent] += c->turns[order.items[i]].count;
    }
    for (size_t i = 0; i < count; i++)
        c->turns[i].first += nodes[i].parent ? c->turns[nodes[i].parent - 1].first : 0;
    c->all_turns = taken[0];
}

/* The recipe may have added nodes, so the positions are not the executable's. */
static void mark_nodes(struct cutting *c, const struct draft *draft, const id_list *targets)
{
    struct table by_node = {0};

    c->turns = ARENA_NEW(c->arena, struct node_turns, c->outline.nodes.count);
    for (size_t i = 0; i < c->outline.nodes.count; i++) {
        c->turns[i].target = NO_TARGET;
        *table_slot(c->arena, &by_node, span_of(&c->outline.nodes.items[i].node, sizeof(CUgraphNode))) = &c->turns[i];
    }
    for (size_t i = 0; i < draft->outline.nodes.count; i++) {
        struct node_turns *turns =
            table_get(&by_node, span_of(&draft->outline.nodes.items[i].node, sizeof(CUgraphNode)));

        turns->disabled = c->executable->nodes[i].disabled;
        for (size_t target = 0; target < targets->count; target++)
            turns->target = targets->items[target] == i ? target : turns->target;
    }
}

static bool is_within(const struct node_turns *turns, uint32_t first, uint32_t end)
{
    return turns->first < end && turns->first + turns->count > first;
}

static bool instantiate(const struct cutting *c, struct arena *scratch, uint32_t first, uint32_t end,
                        CUgraphExec *handle)
{
    CUgraph *clone = arena_defer(scratch, destroy_graph, sizeof(CUgraph));
    CUresult result = CUDA_SUCCESS;
    struct outline outline;

    if (!driver_accepts(DRIVER(cuGraphClone)(clone, c->graph), CUTTING, c->err) ||
        !outline_graph(scratch, *clone, &outline, c->err))
        return false;
    if (outline.nodes.count != c->outline.nodes.count)
        return refuse(c->err, "the clone of its graph has other nodes");

    const struct outline_node *nodes = outline.nodes.items;
    for (size_t i = 0; result == CUDA_SUCCESS && i < outline.nodes.count; i++)
        if (!is_within(&c->turns[i], first, end) &&
            (!nodes[i].parent || is_within(&c->turns[nodes[i].parent - 1], first, end)))
            result = DRIVER(cuGraphDestroyNode)(nodes[i].node);
    if (result == CUDA_SUCCESS)
        result = DRIVER(cuGraphInstantiateWithFlags)(
            handle, *clone, c->executable->flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    for (size_t i = 0; result == CUDA_SUCCESS && i < outline.nodes.count; i++)
        if (c->turns[i].disabled && is_within(&c->turns[i], first, end))
            result = DRIVER(cuGraphNodeSetEnabled)(*handle, nodes[i].node, 0);
    return driver_accepts(result, CUTTING, c->err);
}

/* Any path between two of its nodes stays among them, so no order is lost with the others. */
static bool add_part(const struct cutting *c, uint32_t first, uint32_t end, size_t target, part_list *parts)
{
    if (first == end)
        return true;

    CUgraphExec *handle = arena_defer(c->arena, destroy_executable, sizeof(CUgraphExec));
    struct arena *scratch = arena_child(c->arena);
    const bool ok = instantiate(c, scratch, first, end, handle);
    arena_release(scratch);
    LIST_PUSH(c->arena, *parts, (struct graph_part){*handle, target});
    return ok;
}

static const struct node_turns *next_target(const struct cutting *c, uint32_t from)
{
    const struct node_turns *next = NULL;

    for (const struct node_turns *t = c->turns; t < c->turns + c->outline.nodes.count; t++)
        if (t->target != NO_TARGET && t->first >= from && (!next || t->first < next->first))
            next = t;
    return next;
}

bool parts_make(struct arena *arena, struct executable *executable, const struct recipe *recipe, const id_list *targets,
                part_list *parts, struct error *err)
{
    struct draft *draft = arena_defer(arena, destroy_draft, sizeof *draft);
    struct cutting c = {arena, executable, .err = err};
    uint32_t done = 0;

    if (!draft_make(arena, executable, recipe, draft, err) ||
        !outline_graph(arena, c.graph = draft->graph, &c.outline, err))
        return false;
    if (may_wait_for_a_branch(&c.outline))
        return refuse(err, "it has branches that may wait for each other");
    mark_nodes(&c, draft, targets);
    give_turns(&c);
    for (const struct node_turns *alone; (alone = next_target(&c, done)); done = alone->first + 1)
        if (!add_part(&c, done, alone->first, NO_TARGET, parts) ||
            !add_part(&c, alone->first, alone->first + 1, alone->target, parts))
            return false;
    return add_part(&c, done, c.all_turns, NO_TARGET, parts);
}

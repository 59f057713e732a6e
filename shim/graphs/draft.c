#include "graphs/draft.h"

#include "driver/driver.h"
#include "graphs/privates.h"
#include "timing/draw.h"

#define EDITING "an edit of its clone"

/* What stands for a node in the edges that enter and leave it. */
struct ends {
    CUgraphNode head, tail;
};

struct drafting {
    struct arena *arena;
    struct executable *executable;
    const struct recipe *recipe;
    size_t *privates_used; /* for each choice */
    struct draft *draft;
    struct ends *ends;
    struct error *err;
};

static CUresult put_before(struct drafting *d, uint32_t position, CUgraphNode added)
{
    struct ends *ends = &d->ends[position];
    CUgraphNode follower = ends->head;

    ends->head = added;
    d->draft->node_count++;
    d->draft->layout = draw_bits(d->draft->layout, position);
    return DRIVER(cuGraphAddDependencies_v2)(d->draft->outline.nodes.items[position].graph, &added, &follower, NULL, 1);
}

static bool add_events(struct drafting *d, uint32_t position)
{
    const struct outline_node *node = &d->draft->outline.nodes.items[position];
    CUevent event = d->executable->spare_event;
    struct timed_node timed = {.position = position};

    if (!driver_accepts(DRIVER(cuGraphAddEventRecordNode)(&timed.start, node->graph, NULL, 0, event), EDITING,
                        d->err) ||
        !driver_accepts(put_before(d, position, timed.start), EDITING, d->err) ||
        !driver_accepts(DRIVER(cuGraphAddEventRecordNode)(&timed.end, node->graph, &node->node, 1, event), EDITING,
                        d->err))
        return false;
    d->ends[position].tail = timed.end;
    d->draft->node_count++;
    d->draft->layout = ~d->draft->layout;
    LIST_PUSH(d->arena, d->draft->timed, timed);
    return true;
}

/* They are nodes of the graph, since an earlier node may set the constants. */
static bool add_copies(struct drafting *d, uint32_t position, const struct second_module *second)
{
    for (size_t i = 0; i < second->constants.count; i++) {
        const struct constant_copy *constant = &second->constants.items[i];
        const CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                    .srcDevice = constant->from,
                                    .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                    .dstDevice = constant->to,
                                    .WidthInBytes = constant->size,
                                    .Height = 1,
                                    .Depth = 1};
        CUgraphNode added;

        if (!driver_accepts(DRIVER(cuGraphAddMemcpyNode)(&added, d->draft->outline.nodes.items[position].graph, NULL, 0,
                                                         &copy, second->context->handle),
                            EDITING, d->err) ||
            !driver_accepts(put_before(d, position, added), EDITING, d->err))
            return false;
    }
    return true;
}

static bool edit_node(struct drafting *d, uint32_t position)
{
    const struct graph_node *node = &d->executable->nodes[position];
    const struct choice *choice = recipe_choice(d->recipe, node);
    CUDA_KERNEL_NODE_PARAMS_v2 parameters;

    if ((d->recipe->times_all || (choice && d->recipe->times_choices)) && !add_events(d, position))
        return false;
    if (!choice)
        return true;
    /* On the first module, so that a misfit is given up for all. */
    if (!recipe_replace(node, choice->image, choice->second, &parameters, d->err))
        return false;
    if (choice->second->constants.count) {
        struct second_module *second =
            private_module(d->executable, choice->image, d->privates_used[choice - d->recipe->choices.items]++, d->err);

        if (!second || !add_copies(d, position, second) ||
            !recipe_replace(node, choice->image, second, &parameters, d->err))
            return false;
    }
    return !choice->runs || driver_accepts(DRIVER(cuGraphKernelNodeSetParams_v2)(
                                               d->draft->outline.nodes.items[position].node, &parameters),
                                           EDITING, d->err);
}

/* A programmatic edge becomes a plain one there, which is allowed: overlap is never promised. */
static bool move_edges(const struct drafting *d)
{
    const struct outline *outline = &d->draft->outline;
    struct table moved = {0};

    for (const struct outline_edge *edge = outline->edges.items;
         edge && edge < outline->edges.items + outline->edges.count; edge++) {
        const struct outline_node *from = &outline->nodes.items[edge->from], *to = &outline->nodes.items[edge->to];
        const CUgraphNode *tail = &d->ends[edge->from].tail, *head = &d->ends[edge->to].head;

        if (*tail == from->node && *head == to->node)
            continue;
        if (!driver_accepts(DRIVER(cuGraphRemoveDependencies_v2)(from->graph, &from->node, &to->node, &edge->data, 1),
                            EDITING, d->err) ||
            (table_add(d->arena, &moved, span_of(edge, offsetof(struct outline_edge, data))) &&
             !driver_accepts(DRIVER(cuGraphAddDependencies_v2)(from->graph, tail, head, NULL, 1), EDITING, d->err)))
            return false;
    }
    return true;
}

bool draft_make(struct arena *arena, struct executable *executable, const struct recipe *recipe, struct draft *draft,
                struct error *err)
{
    struct drafting d = {arena, executable, recipe, ARENA_NEW(arena, size_t, recipe->choices.count), draft, .err = err};

    if (!driver_accepts(DRIVER(cuGraphClone)(&draft->graph, executable->mirror), "its cloning", err) ||
        !outline_graph(arena, draft->graph, &draft->outline, err))
        return false;
    if (draft->outline.nodes.count != executable->node_count)
        return refuse(err, "its clone has other nodes");
    draft->layout = executable->layout;
    draft->node_count = executable->node_count;
    d.ends = ARENA_NEW(arena, struct ends, executable->node_count);
    for (uint32_t i = 0; i < executable->node_count; i++) {
        d.ends[i].head = d.ends[i].tail = draft->outline.nodes.items[i].node;
        if (executable->nodes[i].group && !edit_node(&d, i))
            return false;
    }
    return move_edges(&d);
}

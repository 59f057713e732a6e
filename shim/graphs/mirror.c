#include "graphs/mirror.h"

#include "base/hash.h"
#include "driver/driver.h"
#include "graphs/counts.h"
#include "host/process.h"
#include "registry/adopt.h"
#include "registry/contexts.h"
#include "timing/draw.h"
#include "timing/turns.h"

#include <stdlib.h>

#define UPDATED "the program has updated it from a graph with several last nodes or in another order"
#define UNMATCHED "single nodes of it are changed, and " UPDATED

struct mirroring {
    struct executable *executable;
    CUgraph graph;
    struct graph_node *node;
    bool updates;
};

static void forget_derived(struct executable *executable)
{
    executable_count_launches(executable);
    arena_release(&executable->derived);
    memset(&executable->groups, 0, sizeof executable->groups);
    memset(&executable->kernels, 0, sizeof executable->kernels);
    for (size_t i = 0; i < executable->node_count; i++)
        executable->nodes[i].group = NULL;
}

static void release_applied(struct graph_node *node)
{
    second_image_release(node->applied);
    node->applied = NULL;
}

void mirror_drop(struct executable *executable)
{
    forget_derived(executable);
    for (struct graph_node *node = executable->nodes; node < executable->nodes + executable->node_count; node++) {
        release_applied(node);
        *node = (struct graph_node){.type = node->type, .disabled = node->disabled};
    }
    if (executable->mirror)
        DRIVER(cuGraphDestroy)(executable->mirror);
    executable->mirror = NULL;
    executable->version++;
}

static struct node_group *group_for(struct executable *executable, struct table *groups, const struct graph_node *node)
{
    struct arena *arena = &executable->derived;
    struct node_group key = {node->handle->kernel, .shape = node->shape};
    const size_t key_size = offsetof(struct node_group, nodes);
    struct node_group *group = table_get(groups, span_of(&key, key_size));

    if (group)
        return group;
    key.position = (uint32_t)executable->groups.count;
    group = arena_copy(arena, span_of(&key, sizeof key));
    *table_slot(arena, groups, span_of(group, key_size)) = group;
    LIST_PUSH(arena, executable->groups, group);
    return group;
}

static bool derive(struct arena *arena, void *context, struct error *err)
{
    struct executable *executable = context;
    struct table groups = {0}, kernels = {0};
    uint64_t names = executable->structure, shapes = 0;

    (void)err;
    executable->layout = draw_bits(executable->structure, executable->pairing);
    for (size_t i = 0; i < executable->node_count; i++) {
        struct graph_node *node = &executable->nodes[i];

        executable->layout = node->disabled ? draw_bits(executable->layout, i) : executable->layout;
        if (!node->handle)
            continue;

        struct kernel *kernel = node->handle->kernel;
        if (table_add(arena, &kernels, span_of(&node->handle->kernel, sizeof(struct kernel *)))) {
            LIST_PUSH(arena, executable->kernels, kernel);
            kernel->module->in_graphs = true;
            names = hash_more(names, span_of_text(kernel->name));
            if (process_if_started()->profile)
                measure_profile(kernel);
        }
        if (!node->disabled && !node->conditional)
            (node->group = group_for(executable, &groups, node))->nodes++;
        shapes = hash_more(shapes, span_of(&node->shape, sizeof node->shape));
    }
    executable->shapes = (struct launch_shape){{(uint32_t)shapes | 1, 1, 1}, {1, 1, 1}, (uint32_t)(shapes >> 32)};
    executable->turns = process_if_started()->ab || process_if_started()->profile ? turns_for(names, 0) : NULL;
    return true;
}

static bool rederive(struct executable *executable, struct error *err)
{
    forget_derived(executable);
    return arena_run(&executable->derived, derive, executable, err);
}

static bool describe_kernel(struct executable *executable, struct graph_node *node, struct error *err)
{
    CUDA_KERNEL_NODE_PARAMS_v2 p = {0};

    if (!driver_accepts(DRIVER(cuGraphKernelNodeGetParams_v2)(node->mirror, &p), "a question about a kernel node", err))
        return false;

    struct context *context = context_for(p.ctx ? p.ctx : driver_current_context());
    struct handle *named = p.func && !handle_of_kernel(p.func) ? handle_of_kernel(p.kern) : NULL;
    /* The runtime's function may have come from no hooked call. Asking for it spares a search of all libraries. */
    if (named && context && context->handle == driver_current_context())
        handle_in_context(named, context);
    node->handle = kernel_handle(p.func ? (void *)p.func : p.kern);
    node->shape = (struct launch_shape){
        {p.gridDimX, p.gridDimY, p.gridDimZ}, {p.blockDimX, p.blockDimY, p.blockDimZ}, p.sharedMemBytes};
    if (!node->handle)
        return true;
    context = node->handle->context ? node->handle->context : context;
    if (!executable->context)
        executable->context = context;
    if (!context || context != executable->context)
        executable_stop_serving(executable, "its kernels run in several contexts");
    return true;
}

static bool is_device_updatable(const struct outline *outline)
{
    for (size_t i = 0; i < outline->nodes.count; i++) {
        CUkernelNodeAttrValue value = {0};

        if (outline->nodes.items[i].type == CU_GRAPH_NODE_TYPE_KERNEL &&
            DRIVER(cuGraphKernelNodeGetAttribute)(outline->nodes.items[i].node,
                                                  CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
                                                  &value) == CUDA_SUCCESS &&
            value.deviceUpdatableKernelNode.deviceUpdatable)
            return true;
    }
    return false;
}

static void choose_serving(struct executable *executable)
{
    const struct outline *outline = &executable->source_outline;

    if (executable->flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) {
        executable_stop_serving(executable, "it can be launched from the device");
    } else if (is_device_updatable(outline)) {
        executable_stop_serving(executable, "it has device-updatable nodes");
    } else if (outline->has_memory_nodes || outline->has_conditionals) {
        executable_stop_serving(executable,
                                outline->has_conditionals ? "it has conditional nodes" : "it has memory nodes");
        executable->serving = process_if_started()->ab ? NOT_SERVED : SERVED_IN_PLACE;
    }
}

/* Where there can be no clone, a graph of only its kernels holds their parameters. */
static bool copy_kernels(struct executable *executable, struct outline *outline, struct error *err)
{
    CUresult result = DRIVER(cuGraphCreate)(&executable->mirror, 0);

    for (struct outline_node *node = outline->nodes.items;
         result == CUDA_SUCCESS && node < outline->nodes.items + outline->nodes.count; node++) {
        CUDA_KERNEL_NODE_PARAMS_v2 parameters = {0};
        CUgraphNode own = node->node;

        node->node = NULL;
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL &&
            (result = DRIVER(cuGraphKernelNodeGetParams_v2)(own, &parameters)) == CUDA_SUCCESS &&
            (result = DRIVER(cuGraphAddKernelNode_v2)(&node->node, executable->mirror, NULL, 0, &parameters)) ==
                CUDA_SUCCESS &&
            executable->serving == SERVED_IN_PLACE)
            result = DRIVER(cuGraphKernelNodeCopyAttributes)(node->node, own);
    }
    return driver_accepts(result, "a copy of its kernel nodes", err);
}

/* `outline` is of the mirror. Nodes stay disabled through an update. */
static bool take_nodes(struct arena *arena, struct executable *executable, const struct outline *outline,
                       struct error *err)
{
    if (outline->nodes.count != executable->node_count) {
        free(executable->nodes);
        executable->node_count = 0;
        if (!(executable->nodes = calloc(outline->nodes.count + 1, sizeof *executable->nodes)))
            arena_exhausted(arena);
        executable->node_count = outline->nodes.count;
    }
    executable->structure = outline->structure;
    executable->branches = outline->branches;
    executable->hides_nodes = outline->hides_nodes;
    for (size_t i = 0; i < executable->node_count; i++) {
        const struct outline_node *seen = &outline->nodes.items[i];
        struct graph_node *node = &executable->nodes[i];

        *node = (struct graph_node){seen->node, seen->type, seen->conditional, .disabled = node->disabled};
        if (node->disabled && !executable->positions_hold)
            executable_stop_serving(executable, UNMATCHED);
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && !describe_kernel(executable, node, err))
            return false;
    }
    return rederive(executable, err);
}

static bool take_graph(struct arena *arena, void *context, struct error *err)
{
    const struct mirroring *m = context;
    struct executable *executable = m->executable;
    struct outline outline;

    if (!outline_graph(arena, m->graph, &outline, err))
        return false;
    executable->pairing += outline.several_ends;
    executable->positions_hold =
        outline.structure == executable->source_outline.structure && !(m->updates && outline.several_ends);
    if (executable->serving == SERVED_IN_PLACE && !executable->positions_hold)
        executable_stop_serving(executable, "it cannot be cloned, and " UPDATED);
    if (executable->serving != SERVED_BY_TWINS)
        return copy_kernels(executable, &outline, err) && take_nodes(arena, executable, &outline, err);
    return driver_accepts(DRIVER(cuGraphClone)(&executable->mirror, m->graph), "its cloning", err) &&
           outline_graph(arena, executable->mirror, &outline, err) && take_nodes(arena, executable, &outline, err);
}

static void run_or_stop(arena_work *work, struct mirroring m)
{
    struct error err;

    if (!arena_run_once(work, &m, &err))
        executable_stop_serving(m.executable, err.text);
}

void mirror_update(struct executable *executable, CUgraph graph)
{
    mirror_drop(executable);
    run_or_stop(take_graph, (struct mirroring){executable, graph, .updates = true});
}

static bool note_source(struct arena *arena, void *context, struct error *err)
{
    struct executable *executable = context;
    const struct outline *outline = &executable->source_outline;

    if (!outline_graph(arena, executable->source, &executable->source_outline, err))
        return false;
    for (size_t i = 0; i < outline->nodes.count; i++)
        *table_slot(arena, &executable->positions, span_of(&outline->nodes.items[i].node, sizeof(CUgraphNode))) =
            (void *)(i + 1);
    return true;
}

void mirror_instantiation(struct executable *executable, CUgraph graph)
{
    struct error err;

    executable->source = graph;
    if (!arena_run(&executable->source_arena, note_source, executable, &err)) {
        executable_stop_serving(executable, err.text);
        return;
    }
    choose_serving(executable);
    executable->version++;
    run_or_stop(take_graph, (struct mirroring){executable, .graph = graph});
}

struct graph_node *mirror_find(struct executable *executable, CUgraphNode node)
{
    const size_t position = (size_t)table_get(&executable->positions, span_of(&node, sizeof(CUgraphNode)));

    if (position && position <= executable->node_count && executable->positions_hold)
        return &executable->nodes[position - 1];
    if (executable->serving != NOT_SERVED)
        executable_stop_serving(
            executable, executable->positions_hold ? "the program set a node that it was not made from" : UNMATCHED);
    return NULL;
}

static bool follow_set(struct arena *arena, void *context, struct error *err)
{
    const struct mirroring *m = context;
    struct executable *executable = m->executable;
    const struct graph_node before = *m->node;
    struct outline outline;

    if (before.type == CU_GRAPH_NODE_TYPE_KERNEL)
        return describe_kernel(executable, m->node, err) &&
               ((m->node->handle == before.handle &&
                 memcmp(&m->node->shape, &before.shape, sizeof before.shape) == 0) ||
                rederive(executable, err));
    if (before.type != CU_GRAPH_NODE_TYPE_GRAPH)
        return true;
    if (!before.mirror)
        return refuse(err, "the program set a child graph in one that cannot be cloned");
    /* The child's old nodes are gone, so none may be named if this fails. */
    for (size_t i = 0; i < executable->node_count; i++)
        executable->nodes[i].mirror = NULL;
    if (!outline_graph(arena, executable->mirror, &outline, err))
        return false;
    executable->pairing += outline.child_has_several_ends;
    executable->positions_hold &= outline.structure == executable->structure && !outline.child_has_several_ends;
    return take_nodes(arena, executable, &outline, err);
}

void mirror_note_set(struct executable *executable, struct graph_node *node, CUresult result)
{
    struct error err;

    executable->version++;
    release_applied(node);
    if (driver_accepts(result, "our copy of a change to one of its nodes", &err))
        run_or_stop(follow_set, (struct mirroring){executable, .node = node});
    else
        executable_stop_serving(executable, err.text);
}

void mirror_note_enabled(struct executable *executable, struct graph_node *node, bool enabled)
{
    struct error err;

    if (node->disabled != enabled)
        return;
    node->disabled = !enabled;
    executable->version++;
    if (!rederive(executable, &err))
        executable_stop_serving(executable, err.text);
}

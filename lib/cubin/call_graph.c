#include "cubin/call_graph.h"

#include "cubin/records.h"

static id_list *functions_of_prototype(struct call_graph *graph, struct table *prototypes, uint32_t prototype)
{
    void **slot = table_slot(graph->arena, prototypes, span_of_text(cubin_string(graph->cubin, prototype)));

    if (!*slot)
        *slot = ARENA_NEW(graph->arena, id_list, 1);
    return *slot;
}

static void add_call(struct call_graph *graph, uint32_t caller, uint32_t callee)
{
    LIST_PUSH(graph->arena, graph->callees[caller], callee);
    LIST_PUSH(graph->arena, graph->callers[callee], caller);
}

static void add_indirect_calls(struct call_graph *graph, struct table *prototypes)
{
    struct call_row row;
    struct table seen = {0};

    FOR_EACH_CALL_ROW (row, graph->cubin) {
        const uint32_t caller = symbol_function(graph->cubin, row.function);

        if (row.group != INDIRECT_CALLER || !caller ||
            !table_add(graph->arena, &seen, span_of(arena_copy(graph->arena, span_of(&row, sizeof row)), sizeof row)))
            continue;

        const id_list *candidates = functions_of_prototype(graph, prototypes, row.other);
        for (size_t i = 0; i < candidates->count; i++)
            add_call(graph, caller, candidates->items[i]);
    }
}

struct call_graph call_graph_build(struct arena *arena, const struct cubin *cubin)
{
    const size_t count = cubin->functions.count;
    struct call_graph graph = {
        .cubin = cubin,
        .arena = arena,
        .callees = ARENA_NEW(arena, id_list, count),
        .callers = ARENA_NEW(arena, id_list, count),
        .direct_callees = ARENA_NEW(arena, id_list, count),
        .direct_callers = ARENA_NEW(arena, id_list, count),
        .address_taken = ARENA_NEW(arena, bool, count),
        .visited = ARENA_NEW(arena, uint32_t, count),
    };
    struct table prototypes = {0};
    struct call_row row;

    FOR_EACH_CALL_ROW (row, cubin) {
        const uint32_t function = symbol_function(cubin, row.function);
        const uint32_t callee = row.group == CALLS ? symbol_function(cubin, row.other) : 0;

        if (function && callee) {
            add_call(&graph, function, callee);
            LIST_PUSH(arena, graph.direct_callees[function], callee);
            LIST_PUSH(arena, graph.direct_callers[callee], function);
        } else if (function && row.group == ADDRESS_TAKEN) {
            id_list *candidates = functions_of_prototype(&graph, &prototypes, row.other);

            graph.address_taken[function] = true;
            if (!function_at(cubin, function)->kernel)
                LIST_PUSH(arena, *candidates, function);
        }
    }
    if (prototypes.entries)
        add_indirect_calls(&graph, &prototypes);
    return graph;
}

static void walk(struct call_graph *graph, const id_list *edges, uint32_t function, id_list *reached)
{
    graph->visited[function] = ++graph->visit;
    reached->count = 0;
    LIST_PUSH(graph->arena, *reached, function);
    for (size_t next = 0; next < reached->count; next++) {
        const id_list *neighbours = &edges[reached->items[next]];

        for (size_t i = 0; i < neighbours->count; i++)
            if (!call_graph_reached(graph, neighbours->items[i])) {
                graph->visited[neighbours->items[i]] = graph->visit;
                LIST_PUSH(graph->arena, *reached, neighbours->items[i]);
            }
    }
}

void call_graph_reach(struct call_graph *graph, uint32_t function, id_list *reached)
{
    walk(graph, graph->callees, function, reached);
}

void call_graph_reach_directly(struct call_graph *graph, uint32_t function, id_list *reached)
{
    walk(graph, graph->direct_callees, function, reached);
}

void call_graph_reach_back(struct call_graph *graph, uint32_t function, id_list *reached)
{
    walk(graph, graph->callers, function, reached);
}

text_list call_graph_calling_kernels(struct call_graph *graph, uint32_t function)
{
    text_list kernels = {0};
    id_list reached = {0};

    call_graph_reach_back(graph, function, &reached);
    for (size_t i = 0; i < reached.count; i++)
        if (function_at(graph->cubin, reached.items[i])->kernel)
            LIST_PUSH(graph->arena, kernels, function_at(graph->cubin, reached.items[i])->name);
    return kernels;
}

/* Depth first, on a stack of our own: a call chain can be deeper than a host thread's stack allows. */
const uint32_t *call_graph_stacks(const struct call_graph *graph)
{
    enum { UNSEEN, OPEN, DONE };
    const size_t count = graph->cubin->functions.count;
    uint32_t *stacks = ARENA_NEW(graph->arena, uint32_t, count),
             *next_callee = ARENA_NEW(graph->arena, uint32_t, count);
    uint32_t *path = arena_alloc(graph->arena, count * sizeof *path);
    uint8_t *state = ARENA_NEW(graph->arena, uint8_t, count);

    for (uint32_t root = 1; root < count; root++) {
        size_t depth = 0;

        if (state[root] == UNSEEN)
            path[depth++] = root;
        while (depth) {
            const uint32_t id = path[depth - 1];

            state[id] = OPEN;
            if (next_callee[id] == graph->callees[id].count) {
                stacks[id] =
                    (uint32_t)min64((uint64_t)stacks[id] + function_at(graph->cubin, id)->frame, UNBOUNDED_STACK);
                state[id] = DONE;
                depth--;
                continue;
            }

            const uint32_t callee = graph->callees[id].items[next_callee[id]];
            if (state[callee] == UNSEEN) {
                path[depth++] = callee;
                continue;
            }
            stacks[id] = max32(stacks[id], state[callee] == OPEN ? UNBOUNDED_STACK : stacks[callee]);
            next_callee[id]++;
        }
    }
    return stacks;
}

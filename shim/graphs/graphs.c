#include "graphs/graphs.h"

#include "driver/driver.h"
#include "graphs/mirror.h"
#include "graphs/privates.h"
#include "graphs/serve.h"
#include "graphs/twins.h"
#include "host/guest.h"
#include "host/process.h"
#include "report/log.h"

#include <stdlib.h>

static atomic_bool any_in_place;

/* Work on a claimed executable, on one of the host's threads. */
struct visit {
    struct executable *executable;
    struct host_state host;
    struct driver_scope scope;
};

static bool begin_visit(struct visit *visit, struct executable *executable)
{
    if (executable)
        *visit = (struct visit){executable, host_state_save(), driver_enter(NULL)};
    return executable;
}

static void end_visit(struct visit *visit)
{
    if (visit->executable->serving != SERVED_BY_TWINS)
        twins_drop(visit->executable);
    else
        privates_load_ahead(visit->executable);
    executable_release(visit->executable);
    driver_leave(&visit->scope);
    host_state_restore(visit->host);
}

static void empty(struct executable *executable)
{
    twins_drop(executable);
    mirror_drop(executable);
}

static void remove_record(struct executable *executable)
{
    empty(executable);
    twins_drop_events(executable);
    free(executable->nodes);
    arena_release(&executable->source_arena);
    executable_remove(executable);
}

void graphs_end_executable(CUgraphExec handle)
{
    struct visit visit;

    if (!begin_visit(&visit, executable_claim(handle)))
        return;
    remove_record(visit.executable);
    end_visit(&visit);
}

void graphs_note_instantiation(CUgraphExec handle, CUgraph graph, unsigned long long flags)
{
    struct visit visit;

    if (!launches_are_watched())
        return;
    graphs_end_executable(handle); /* a stale record, of one that went with its context */
    if (!begin_visit(&visit, executable_add(handle, flags))) {
        say_once(LOG_WARN, "a CUDA graph is not swapped, counted or timed: out of memory");
        return;
    }
    mirror_instantiation(visit.executable, graph);
    /* Now, because many programs destroy the graph at once. */
    if (visit.executable->serving == SERVED_IN_PLACE) {
        any_in_place = true;
        serve_in_place(visit.executable);
    }
    end_visit(&visit);
}

void graphs_note_update(CUgraphExec handle, CUgraph graph)
{
    struct visit visit;

    if (!begin_visit(&visit, executable_claim(handle))) {
        if (launches_are_redirected)
            say_once(LOG_WARN,
                     "the program's own code runs in a CUDA graph that was instantiated before any file had a "
                     "launch shape of its own");
        return;
    }
    mirror_update(visit.executable, graph);
    end_visit(&visit);
}

void graphs_note_set(CUgraphExec handle, CUgraphNode node, CUresult (*repeat)(CUgraphNode mirror, const void *argument),
                     const void *argument)
{
    struct visit visit;

    if (!begin_visit(&visit, executable_claim(handle)))
        return;

    struct graph_node *record = mirror_find(visit.executable, node);
    if (record && visit.executable->mirror)
        mirror_note_set(visit.executable, record, record->mirror ? repeat(record->mirror, argument) : CUDA_SUCCESS);
    end_visit(&visit);
}

void graphs_note_enabled(CUgraphExec handle, CUgraphNode node, bool enabled)
{
    struct visit visit;

    if (!begin_visit(&visit, executable_claim(handle)))
        return;

    struct graph_node *record = mirror_find(visit.executable, node);
    if (record)
        mirror_note_enabled(visit.executable, record, enabled);
    end_visit(&visit);
}

static void end_source(struct executable *executable, void *graph_or_node)
{
    if (executable->source == graph_or_node ||
        table_get(&executable->positions, span_of(&graph_or_node, sizeof graph_or_node)))
        executable->source = NULL;
}

void graphs_end_source(const void *graph_or_node)
{
    if (any_in_place)
        executables_visit(end_source, (void *)graph_or_node, true);
}

static void leave_module(struct executable *executable, void *module)
{
    bool names = false;

    for (size_t i = 0; i < executable->kernels.count; i++)
        names |= executable->kernels.items[i]->module == module;
    if (names)
        empty(executable);
    else
        twins_leave_module(executable, module);
}

void graphs_leave_module(const struct module *module)
{
    struct driver_scope scope = driver_enter(NULL);

    executables_visit(leave_module, (void *)module, true);
    driver_leave(&scope);
}

static void leave_context(struct executable *executable, void *context)
{
    bool names = executable->context == context;

    for (size_t i = 0; i < executable->node_count; i++)
        names |= executable->nodes[i].handle && executable->nodes[i].handle->context == context;
    if (!names)
        return;
    empty(executable);
    twins_drop_events(executable);
    executable_stop_serving(executable, "the program has released its context");
}

void graphs_leave_context(const struct context *context)
{
    executables_visit(leave_context, (void *)context, true);
}

static void forget_context(struct executable *executable, void *context)
{
    if (executable->context == context)
        remove_record(executable);
}

void graphs_forget_context(const struct context *context)
{
    executables_visit(forget_context, (void *)context, true);
}

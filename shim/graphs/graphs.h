/* Follows what the program does to its executable graphs, other than launching them. */
#pragma once

#include "graphs/executables.h"

/* After the driver has accepted the call. */
void graphs_note_instantiation(CUgraphExec handle, CUgraph graph, unsigned long long flags);
void graphs_note_update(CUgraphExec handle, CUgraph graph);
void graphs_note_enabled(CUgraphExec handle, CUgraphNode node, bool enabled);

/* `repeat` makes the program's change to the given node of the mirror. */
void graphs_note_set(CUgraphExec handle, CUgraphNode node, CUresult (*repeat)(CUgraphNode mirror, const void *argument),
                     const void *argument);

/* Before the driver destroys the thing. A clone that outlived the executable could keep NCCL waiting for ever. */
void graphs_end_executable(CUgraphExec handle);
void graphs_end_source(const void *graph_or_node);
void graphs_leave_module(const struct module *module);
void graphs_leave_context(const struct context *context);

/* After it has. */
void graphs_forget_context(const struct context *context);

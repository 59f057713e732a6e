/* Stream captures and graphs, inside which nothing is swapped or timed. */
#pragma once

#include "registry/registry.h"

extern _Atomic int open_captures;

/* While any capture is open we load nothing and query no event. */
static inline bool graphs_capturing(void)
{
    return atomic_load_explicit(&open_captures, memory_order_relaxed) > 0;
}

/* Notes that the kernel has gone into a graph, and says what follows from that. */
void graphs_note_kernel(struct kernel *kernel);

/* Says so if the kernel is in a graph and has a variant. */
void graphs_warn(const struct kernel *kernel);

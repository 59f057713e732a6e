/* CUDA graphs, inside which nothing is swapped or timed. */
#pragma once

#include "registry/records.h"

/* Notes that the kernel has gone into a graph, and says what follows from that. */
void graphs_note_kernel(struct kernel *kernel);

/* Keeps a private graph equal to a claimed executable of the program's, and knows its kernels. */
#pragma once

#include "graphs/executables.h"

/* For the graph that it has just been instantiated or updated from. What fails stops it being served. */
void mirror_instantiation(struct executable *executable, CUgraph graph);
void mirror_update(struct executable *executable, CUgraph graph);

/* The record of a node that a setter of the program's names. NULL, and it is no longer served, if that is not known. */
struct graph_node *mirror_find(struct executable *executable, CUgraphNode node);

/* After a setter has been repeated on its mirror, with that result. */
void mirror_note_set(struct executable *executable, struct graph_node *node, CUresult result);
void mirror_note_enabled(struct executable *executable, struct graph_node *node, bool enabled);

/* Destroys it, and forgets the kernels. */
void mirror_drop(struct executable *executable);

/* Cuts a finished module down to one kernel and what that can reach. */
#pragma once

#include "splice/reach.h"

/*
 * A new graph that borrows from `cubin`, or NULL if something that we do not understand may need the rest. Banks 3 and
 * 4 keep their layout. The global variables that `program` has too get no storage: see state_is_imported().
 */
struct cubin *cut_to_reach(struct arena *arena, const struct cubin *cubin, const struct cubin *program,
                           const struct reach *reach);

/* What one kernel of a finished module can get at: functions, variables, strings and tables. */
#pragma once

#include "cubin/cubin.h"

struct reach {
    const bool *functions; /* by id */
    const bool *symbols;   /* by id */
    bool certain;          /* if not, the kernel may need more than these */
};

/*
 * The variables that `program` has too get their values from the running program, so the pointers in their
 * initialisers lead nowhere. `program` has its names indexed, and may be `cubin`.
 */
struct reach reach_of_kernel(struct arena *arena, const struct cubin *cubin, const struct cubin *program,
                             uint32_t kernel);

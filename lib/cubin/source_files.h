/* Which source file of a linked module each function and static variable came from. */
#pragma once

#include "cubin/cubin.h"

/* Files are numbered from 1. */
struct source_files {
    uint32_t count;
    uint32_t *of_symbol; /* by symbol id; 0 where nothing tells, as for global variables */
};

/* Whether nvlink made it, so that it can hold several files. */
bool cubin_joins_files(const struct cubin *cubin);

struct source_files source_files_find(struct arena *arena, const struct cubin *cubin);

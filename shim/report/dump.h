/* The dump directory, which several processes may share. */
#pragma once

#include "cubin/cubin.h"

struct dumped_source {
    struct span ptx;
    const char *options;
};

struct dumped_cubin {
    struct span bytes;
    uint64_t hash;
    const struct cubin *cubin; /* NULL if it cannot be read, and then it is not listed */
    struct arch arch;
    const char *library;
    LIST(struct dumped_source) sources; /* if the driver made it, so that `build` can compile an edit in the same way */
};

bool dump_save(struct arena *arena, const char *directory, const struct dumped_cubin *dumped, struct error *err);

/* In a forked child. */
void dump_forget(void);

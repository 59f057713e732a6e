/* What Triton's cache tells of a kernel's launch. It is in the files beside the cubin and the PTX, and not in them. */
#pragma once

#include "rules/own_shape.h"

struct triton_pair {
    const char *target;
    struct span target_bytes; /* by which its files are found, if it is a copy or a dump */
    const char *original;     /* a file that stands for the target; may be NULL */
    const char *replacement;
    const struct own_shape *shape; /* the replacement's; may be NULL */
    bool must_know; /* refuse if the replacement needs shared memory and the target's files are nowhere */
};

/*
 * Adds the block and the shared size where they differ from the program's and are not given. The threads are those
 * that each side's cubin requires, or 0.
 */
void triton_complete_shape(struct arena *arena, const struct triton_pair *pair, uint32_t program_threads,
                           uint32_t new_threads, struct own_shape *shape);

/* Refuses a replacement that needs another launch than it will get, and warns where it may. */
bool triton_check(struct arena *arena, const struct triton_pair *pair, struct error *err);

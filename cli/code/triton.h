/* What Triton's cache tells of a kernel's launch. It is in the files beside the cubin and the PTX, and not in them. */
#pragma once

#include "base/arena.h"

struct triton_pair {
    const char *target;
    struct span target_bytes; /* by which its files are found, if it is a copy or a dump */
    const char *original;     /* a file that stands for the target; may be NULL */
    const char *replacement;
    bool must_know; /* refuse if the replacement needs shared memory and the target's files are nowhere */
};

/* Refuses a replacement that needs another launch than the program's, and warns where it may. */
bool triton_check(struct arena *arena, const struct triton_pair *pair, struct error *err);

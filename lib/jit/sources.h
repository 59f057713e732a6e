/* The PTX from which the driver makes a cubin: one text, or one for each file of a program that it links. */
#pragma once

#include "base/arena.h"

struct ptx_source {
    struct span text;
    const char *options; /* ptxas's */
};

struct ptx_origin {
    LIST(struct ptx_source) sources;
    bool linked;
};

/* What a replacement can be pinned to; 0 if it was linked. */
uint64_t origin_hash(const struct ptx_origin *origin);

/* The source that defines most of these functions. Each has its own target and options. */
const struct ptx_source *origin_source_of(struct arena *arena, const struct ptx_origin *origin,
                                          const text_list *functions);

/* The PTX that a dump keeps beside a cubin which the driver made (docs/files.md). */
#pragma once

#include "rules/plan.h"

struct dumped_source {
    struct span text;
    const char *options;
};

struct dumped_ptx {
    LIST(struct dumped_source) sources; /* one, unless they were linked */
    bool linked;
    struct ptx_origin origin;
};

/* False if the file is no such cubin. */
bool dumped_ptx_find(struct arena *arena, const char *cubin_path, struct dumped_ptx *dumped);

/* The file with that ending in the place of ".cubin". No data if there is none. */
struct span file_beside_cubin(struct arena *arena, const char *cubin_path, const char *ending);

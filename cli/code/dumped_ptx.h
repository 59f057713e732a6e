/* The PTX that a dump keeps beside a cubin which the driver made (docs/files.md). */
#pragma once

#include "jit/sources.h"

/* False if the file is no such cubin. */
bool dumped_ptx_find(struct arena *arena, const char *cubin_path, struct ptx_origin *dumped);

/* The file with that ending in the place of ".cubin". No data if there is none. */
struct span file_beside_cubin(struct arena *arena, const char *cubin_path, const char *ending);

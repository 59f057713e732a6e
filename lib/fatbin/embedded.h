/* Finds cubins that lie in another file with no fatbin around them: byte arrays, and clang's offloading sections. */
#pragma once

#include "fatbin/image.h"

/*
 * The size of the cubin at the start of `from`. ELF records none, so it is the end of the last table or section. 0 if
 * there is no cubin, or if one of those reaches past the end of `from`.
 */
size_t cubin_extent(struct span from);

/* Takes the next whole cubin off `rest`. Only its headers were looked at, so cubin_read() may still refuse it. */
bool cubin_find_next(struct arena *arena, struct span *rest, struct image *image);

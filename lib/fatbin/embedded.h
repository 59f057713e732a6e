/* Finds cubins that lie in another file with no fatbin around them: byte arrays, and clang's offloading sections. */
#pragma once

#include "fatbin/image.h"

/* The size of the cubin that starts there, which nothing records. 0 if its tables or sections reach past the end. */
size_t cubin_extent(struct span from);

/* Takes the next whole one off `rest`. Whether cubin_read() accepts it is not known. */
bool cubin_find_next(struct arena *arena, struct span *rest, struct image *image);

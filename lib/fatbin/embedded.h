/* Finds cubins that lie in another file with no fatbin around them: byte arrays, and clang's offloading sections. */
#pragma once

#include "fatbin/image.h"

/* Takes the next one off `rest`. One that starts like a cubin but cannot be read is only counted. */
bool cubin_find_next(struct arena *arena, struct span *rest, struct image *image, size_t *unreadable);

/* Faulting in 100 MB page by page takes as long as unpacking it. */
#pragma once

#include "base/arena.h"

/* As arena_child(), but it asks for huge pages for its largest blocks, unless the parent has an allocator of its own.
 */
struct arena *arena_child_for_images(struct arena *parent);

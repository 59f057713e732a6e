/* Faulting in 100 MB page by page takes as long as unpacking it. */
#pragma once

#include "base/arena.h"

/* As arena_child(), but its largest blocks ask for huge pages, unless the parent has its own allocator. */
struct arena *arena_child_for_images(struct arena *parent);

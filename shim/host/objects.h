/* The program and the libraries that the dynamic loader has mapped. */
#pragma once

#include "base/arena.h"

#include <link.h>

/* dl_iterate_phdr(), made safe against forks. `visit` must neither allocate nor take a lock. */
int objects_visit(int (*visit)(struct dl_phdr_info *object, size_t size, void *context), void *context);

/* The file that is mapped at that address, or NULL. */
const char *object_file_at(struct arena *arena, const void *address);

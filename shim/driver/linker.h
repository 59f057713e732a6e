/* Links relocatable code with the driver's linker, as the driver does for a program built with -rdc. */
#pragma once

#include "driver/compile.h"

/* The result lives as long as `arena`, which also holds a context until it is released. */
bool link_entries(struct arena *arena, const struct compiler *compiler, const entry_list *entries, unsigned sm,
                  struct span *cubin, struct error *err);

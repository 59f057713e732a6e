/* Gives undefined symbols a definition: the fix for GB10's reserved shared memory (docs/gb10.md). */
#pragma once

#include "cubin/cubin.h"

bool symbol_is_reserved_shared(const struct symbol *symbol);

/* Whether a finished module may leave it undefined. */
bool symbol_is_defined_by_loader(const struct symbol *symbol);

/* Makes it global in `section`: an id, or SPECIAL_SECTION(SHN_ABS). The Mercury twin is a placeholder, and stays. */
void cubin_define_symbol(struct cubin *cubin, uint32_t id, uint32_t section);

/* Returns how many it defined. */
unsigned cubin_define_reserved_symbols(struct cubin *cubin);

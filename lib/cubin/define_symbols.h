/* Gives undefined symbols a definition: the fix for GB10's reserved shared memory (docs/gb10.md). */
#pragma once

#include "cubin/cubin.h"

bool symbol_is_reserved_shared(const struct symbol *symbol);

/* Whether a finished module may leave it undefined. */
bool symbol_is_defined_by_loader(const struct symbol *symbol);

/* Those, and the calls of the device runtime that the driver supplies too, such as cudaGraphSetConditional. */
bool name_is_supplied_by_driver(const char *name);

/* Makes it global in `section`: an id, or SPECIAL_SECTION(SHN_ABS). The Mercury twin is a placeholder, and stays. */
void cubin_define_symbol(struct cubin *cubin, uint32_t id, uint32_t section);

/* A reserved symbol in SHN_ABS, for which the loader refuses every cubin that has a kernel. */
bool symbol_is_misdefined(const struct symbol *symbol);

/* The id of .nv.shared.reserved.0. nvlink drops that section, and then an empty one is added. */
uint32_t cubin_reserved_section(struct cubin *cubin);

/* Defines the undefined and the misdefined ones in that section, and returns how many. */
unsigned cubin_define_reserved_symbols(struct cubin *cubin);

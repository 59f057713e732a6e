/* Makes a second copy of a module use the first one's variables, so that a kernel can be swapped in mid-run. */
#pragma once

#include "cubin/cubin.h"

/* A variable that a cut module takes from the program is a common symbol until it is bound. */
#define IMPORTED_SECTION SPECIAL_SECTION(SHN_COMMON)

static inline bool state_is_imported(const struct cubin *cubin, uint32_t symbol)
{
    return symbol_at(cubin, symbol)->entry[SASS].section == IMPORTED_SECTION;
}

/* Refuses a kernel whose state a second module cannot share. */
bool state_check_shareable(struct arena *arena, const struct cubin *cubin, uint32_t kernel, struct error *err);

/* Whether the symbol is state in global memory, as opposed to the compiler's strings and tables. */
bool state_is_global(const struct cubin *cubin, uint32_t symbol);

/* Likewise in constant memory. That cannot be shared, and is copied before each launch. */
bool state_is_constant(const struct cubin *cubin, uint32_t symbol);

/* Whether it is state of either kind that `program`, with its names indexed, has too. */
bool state_is_programs(const struct cubin *cubin, uint32_t symbol, const struct cubin *program);

/*
 * Writes the addresses into the data and code that point at those variables. By symbol id; 0 leaves one to the loader,
 * which an imported one cannot be.
 */
bool state_bind_addresses(struct cubin *cubin, const uint64_t *addresses, struct error *err);

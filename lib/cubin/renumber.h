/* New graphs from an old one's sections, at a cost that goes by their number and not by their size. */
#pragma once

#include "cubin/cubin.h"

/*
 * A graph with the sections `order` (ids, starting with 0) and no symbols. `index` gives each old id's new one, or 0.
 * It borrows their bytes, and needs symbols and cubin_connect() to be complete.
 */
struct cubin *cubin_with_sections(struct arena *arena, const struct cubin *cubin, const uint32_t *order, uint32_t count,
                                  const uint32_t *index);

/* Adds an old symbol to that graph. */
struct symbol *cubin_carry_symbol(struct cubin *into, const struct symbol *symbol, const uint32_t *index);

/* A changed graph as if written and read again, but borrowing its bytes. Symbols keep their ids. */
struct cubin *cubin_reconnect(struct arena *arena, const struct cubin *cubin, struct error *err);

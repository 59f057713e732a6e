/* Lays out the variables of a PTX file so that its code fits a module that is already compiled. */
#pragma once

#include "cubin/cubin.h"

/* Puts its addresses after the target's in bank 4, and its constants where the target has them in bank 3. */
struct span ptx_pad(struct arena *arena, struct span ptx, const struct cubin *target);

/*
 * Where to put a new constant in code that can never be given another offset. Every file built for a module would
 * claim the bytes after the `taken` ones, so its name picks a place further on, with room for `needed` bytes after it.
 */
uint64_t new_constant_offset(struct span name, uint64_t taken, uint64_t needed);

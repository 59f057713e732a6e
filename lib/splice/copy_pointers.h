/*
 * In a whole-program module of one kernel, a function pointer is the offset of that kernel's private copy of the
 * function. Initialisers and virtual tables hold such offsets, which change with the kernel's code. The SASS side has
 * no relocation for them; the Mercury side has.
 */
#pragma once

#include "splice/pairing.h"

/* Whether two initialisers of one size are equal, apart from pointers that name the same functions in both modules. */
bool same_apart_from_copy_offsets(const struct pairing *pairing, struct span ours, struct span theirs);

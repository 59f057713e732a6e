/* The reserved shared-memory fix, for a whole image (docs/gb10.md). */
#pragma once

#include "fatbin/image.h"

/* Defines the symbols in each sm_12x cubin. `fixed` has no data if that changes nothing. */
bool image_define_reserved_symbols(struct arena *arena, const struct image *image, struct span *fixed,
                                   struct error *err);

/* The grid, block and dynamic shared size that a replacement may bring, in the place of the program's. */
#pragma once

#include "base/arena.h"

/* One dimension: a number, or the program's value times a fraction, rounded up. All zeros keeps the program's. */
struct extent {
    uint32_t number;
    uint32_t times, over;
};

/* All zeros is none. It has no padding, so it can be hashed and compared as bytes. */
struct own_shape {
    struct extent grid[3], block[3];
    uint32_t has_shared, shared;
};

static inline bool own_shape_is_given(const struct own_shape *shape)
{
    return memcmp(shape, &(struct own_shape){0}, sizeof *shape) != 0;
}

/* UINT32_MAX if it is larger, which no launch can have. */
static inline uint32_t extent_apply(struct extent extent, uint32_t given)
{
    if (!extent.over)
        return extent.number ? extent.number : given;
    return (uint32_t)min64(((uint64_t)given * extent.times + extent.over - 1) / extent.over, UINT32_MAX);
}

/* The grid, block and dynamic shared size that a replacement may bring, in the place of the program's. */
#pragma once

#include "cubin/function.h"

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

static inline bool own_shape_equal(const struct own_shape *a, const struct own_shape *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* A grid or a block is given if its first extent is. */
static inline bool extent_is_given(struct extent extent)
{
    return extent.number || extent.over;
}

/* UINT32_MAX if it is larger, which no launch can have. */
static inline uint32_t extent_apply(struct extent extent, uint32_t given)
{
    if (!extent.over)
        return extent.number ? extent.number : given;
    return (uint32_t)min64(((uint64_t)given * extent.times + extent.over - 1) / extent.over, UINT32_MAX);
}

enum shape_key { SHAPE_GRID, SHAPE_BLOCK, SHAPE_SHARED, SHAPE_KEYS };

extern const char *const shape_keys[SHAPE_KEYS];

/* Sets one key. Dimensions that are left out are 1 after numbers alone, and the program's after any factor. */
bool own_shape_parse(struct own_shape *shape, enum shape_key key, const char *text, struct error *err);

/* `over` wins key by key. */
struct own_shape own_shape_merge(struct own_shape under, const struct own_shape *over);

/* As own_shape_parse() takes it; NULL if that key is not given. */
const char *own_shape_value(struct arena *arena, const struct own_shape *shape, enum shape_key key);

/* Such as "grid x1/2, block 256, shared 4096". */
const char *own_shape_text(struct arena *arena, const struct own_shape *shape);

/* Refuses a block that the kernel cannot have, as far as it is known. `programs` is the original's required block. */
bool own_shape_check_block(const struct own_shape *shape, struct dimensions programs, const struct cubin *cubin,
                           const struct function *kernel, struct error *err);

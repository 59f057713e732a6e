/* The load calls give a pointer and no length. These find the length without trusting the pointer or the headers. */
#pragma once

#include "fatbin/image.h"

struct caller_image {
    const struct fatbin_wrapper *wrapper; /* or NULL */
    struct span bytes;                    /* PTX is followed by its NUL */
    const char *past_limit;               /* names the limit, if that is why it was not measured */
};

/* False for anything that is not a whole, readable cubin, fatbin or text. */
bool caller_image_measure(const void *pointer, bool may_be_gone, struct caller_image *image);

/* The fatbins that a wrapper of version 2 was linked from. False if they are not whole and readable. */
bool caller_image_open_parts(struct arena *arena, const struct fatbin_wrapper *wrapper, struct image *image,
                             struct error *err);

/* The cubin, fatbin or text at an address that another thread may be unmapping. Empty if it is gone. */
struct span caller_image_copy(struct arena *arena, const void *pointer);

/* A copy of memory that another thread may be unmapping. No data if it is gone. */
struct span caller_memory_copy(struct arena *arena, struct span bytes);

/* Where recent modules came from, in a table that forgets: this is all that a load with nothing configured costs. */
#pragma once

#include "fatbin/image.h"
#include "host/handle_table.h"

#define REMEMBERED_IMAGES 4096u

struct remembered_image {
    const void *_Atomic handle;
    const void *_Atomic image;
};

extern struct remembered_image remembered_images[REMEMBERED_IMAGES];

static inline void origin_note_image(const void *handle, const void *image)
{
    struct remembered_image *cell = &remembered_images[handle_hash(handle) % REMEMBERED_IMAGES];

    atomic_store_explicit(&cell->handle, handle, memory_order_relaxed);
    atomic_store_explicit(&cell->image, image, memory_order_relaxed);
}

void origin_note_file(const void *handle, const char *path);

/* The CUmodule of a library has that library's image. */
void origin_note_alias(const void *module, const void *library);

struct origin {
    struct image image; /* a copy; it has no entries if it cannot be had */
    const char *file;   /* that it was loaded from, or that holds it; or NULL */
};

struct origin origin_of_module(struct arena *arena, const void *handle);

/* Of what a load call was given. */
struct origin origin_of_source(struct arena *arena, const void *source, bool is_path);

/* Says why a driver call failed, where a splice, tcgen05 code or the reserved symbols may be the cause. */
#pragma once

#include "driver/cuda_api.h"
#include "fatbin/image.h"
#include "host/handle_table.h"
#include "timing/results.h"

/* Where recent modules came from, in a table that forgets: this is all that a load with nothing configured costs. */
#define REMEMBERED_IMAGES 4096u

struct remembered_image {
    const void *_Atomic handle;
    const void *_Atomic image;
};

extern struct remembered_image remembered_images[REMEMBERED_IMAGES];

static inline void explain_note_image(const void *handle, const void *image)
{
    struct remembered_image *cell = &remembered_images[handle_hash(handle) % REMEMBERED_IMAGES];

    atomic_store_explicit(&cell->handle, handle, memory_order_relaxed);
    atomic_store_explicit(&cell->image, image, memory_order_relaxed);
}

void explain_note_file(const void *handle, const char *path);

/* The CUmodule of a library has that library's image. */
void explain_note_alias(const void *module, const void *library);

/* For CUDA_ERROR_NOT_FOUND. True if it has said that the image has tcgen05 code, or is not linked. */
bool explain_refused_code(struct arena *arena, const char *call, const struct image *image);

void explain_failed_look_up(const char *call, CUresult result, const void *module, const char *name);

/* For a call on a function or kernel that the program holds. */
void explain_failed_call(const char *call, CUresult result, const void *function);
void explain_failed_attribute(CUresult result, const void *function, int attribute, int value);
void explain_failed_launch(CUresult result, const void *function, const struct launch_shape *shape);

/* One call of any of the six load functions. */
#pragma once

#include "driver/cuda_api.h"

#include <stdbool.h>

struct load_call {
    const char *name;
    void *next;
    enum { LOAD_MODULE, LOAD_MODULE_EX, LOAD_LIBRARY } form;
    void *handle;       /* where the driver puts it */
    const void *source; /* the image, or the path */
    bool from_file;
    void *next_for_data; /* of a load from a file: the call that takes an image instead, or NULL */

    CUjit_option *options;
    void **values;
    unsigned count;
    CUlibraryOption *library_options;
    void **library_values;
    unsigned library_count;
};

/* Calls the driver with `image`, or with what the caller gave if that is NULL. */
CUresult load_call_forward(const struct load_call *call, const void *image);

/* Unloads what the call has just loaded. */
CUresult load_call_undo(const struct load_call *call);

/* Whether the caller promised to keep the image until it is unloaded. */
bool load_call_preserves_image(const struct load_call *call);

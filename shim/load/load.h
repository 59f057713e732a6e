/* One call of any of the six load functions. */
#pragma once

#include "registry/registry.h"

struct load_call {
    const char *name;
    void *next;
    enum { LOAD_MODULE, LOAD_MODULE_EX, LOAD_LIBRARY } form;
    void *handle;       /* where the driver puts it */
    const void *source; /* the image, or the path */
    bool from_file;

    CUjit_option *options;
    void **values;
    unsigned count;
    CUlibraryOption *library_options;
    void **library_values;
    unsigned library_count;
};

/* Calls the driver with `image`, or with what the caller gave if that is NULL. */
CUresult load_forward(const struct load_call *call, const void *image);

/* Whether the caller promised to keep the image until it is unloaded. */
bool load_image_is_preserved(const struct load_call *call);

/*
 * Loads through the rules. `failed_values`, if not NULL, says that the driver has already answered the caller's image
 * with CUDA_ERROR_NOT_FOUND, and holds the JIT values from before that.
 */
CUresult load_through_rules(const struct process *process, const struct load_call *call, void *const *failed_values);

/* Finds the kernel behind a handle that came from no hooked call, as cuFFT's do. */
#pragma once

#include "registry/handles.h"

/* Holds the kernels of modules that we did not see loaded, so that the profile has them all the same. */
extern struct module *_Atomic unseen_module;

struct handle *adopt_handle(const void *function, struct handle *known);

/* For a handle that the driver has just accepted, or that is being launched. NULL if it is not followed. */
static inline struct handle *kernel_handle(const void *function)
{
    struct handle *handle = handle_of_kernel(function);

    return handle && handle->module != unseen_module ? handle : adopt_handle(function, handle);
}

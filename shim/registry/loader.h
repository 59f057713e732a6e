/* The one way in which an image gets to the driver, for the program's modules and for our second ones. */
#pragma once

#include "driver/load_call.h"
#include "host/caller_memory.h"
#include "rules/options.h"

struct loader {
    const struct load_call *call;
    enum fix_smem fix_smem;
    struct arena *kept;    /* for what the driver may read until the unload */
    struct arena *scratch; /* for `image` */
    void *const *values;   /* the JIT values as the caller gave them; the driver overwrites those of the call */
    bool values_used;

    /* Set by loader_read(). */
    struct caller_image given;
    struct image image;

    bool driver_holds_ours; /* after a load: it got an image in `kept` */
};

/* Reads the call's own image, once. It is work for arena_run() on `scratch`. */
bool loader_read(struct arena *scratch, void *loader, struct error *err);

/*
 * Loads `bytes`, or the call's own image if they have no data, and defines the reserved symbols as `fix_smem` says.
 * `known` is what the driver has already answered to them, or CUDA_SUCCESS.
 */
CUresult loader_load(struct loader *loader, struct span bytes, CUresult known);

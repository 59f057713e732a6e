/* A replacement's PTX, for modules that the driver compiles: it must go through the same compiler as they do. */
#pragma once

#include "cubin/cubin.h"

struct ptx_note {
    struct span text;    /* no data if there is none */
    const char *options; /* ptxas's, to follow the module's own */
    uint64_t module;     /* the hash of the module's PTX that it was built against, or 0 */
};

/* Borrows from the cubin. A cubin that was edited since has none: it is the edit that must run. */
bool ptx_note_read(const struct cubin *cubin, struct ptx_note *note, struct error *err);
bool ptx_note_add(struct cubin *cubin, const struct ptx_note *note, struct error *err);

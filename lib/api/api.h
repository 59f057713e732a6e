/* What the parts of the public interface share. */
#pragma once

#include "cubin/cubin.h"
#include "cubinsplice.h"

struct cubinsplice_cubin {
    struct arena home;     /* holds this structure */
    struct arena *current; /* holds the rest; an edit swaps it for another */
    struct arena arenas[2];
    struct span image;
    struct cubin *graph;
    LIST(cubinsplice_note) notes;
};

struct arena api_arena(const cubinsplice_allocator *allocator);

/* `special`, unless it is CUBINSPLICE_OK, stands in for the code of a failure. */
cubinsplice_status api_status(bool ok, cubinsplice_status special, const struct error *err, cubinsplice_error *error);

/* Makes `image` the cubin's contents, with all that is derived from it in `arena`. On failure nothing changes. */
bool api_adopt(struct arena *arena, cubinsplice_cubin *cubin, struct span image, struct error *err);

/* Sets `*status` if the caller's buffer is too small. */
bool api_write(struct arena *arena, const struct cubin *graph, cubinsplice_output *output, cubinsplice_status *status,
               struct error *err);

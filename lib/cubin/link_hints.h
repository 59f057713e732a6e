/*
 * What `build` has found out about linking a relocatable replacement, and a splice could not find by itself.
 * The hints are notes in the replacement, and name its symbols by index.
 */
#pragma once

#include "cubin/cubin.h"

/* A capsule is packed, so a relocation's offset does not say which of its bytes nvlink fills in. */
struct capsule_field {
    uint32_t function;   /* symbol */
    uint32_t relocation; /* its offset */
    uint32_t position;   /* in the capsule; 0 if that leaves the instruction to the SASS */
};

/* Where nvlink put a shared variable of the target, as the unedited code of a function shows. */
struct shared_place {
    uint32_t variable, function; /* symbols */
    uint32_t offset;
};

typedef LIST(struct capsule_field) capsule_field_list;
typedef LIST(struct shared_place) shared_place_list;

/* Nothing in them has been checked against the cubin. */
struct link_hints {
    capsule_field_list fields;
    shared_place_list places;
    id_list unedited; /* symbols of functions whose literals and shared variables are as in the original */
};

struct link_hints link_hints_read(struct arena *arena, const struct cubin *cubin);
bool link_hints_write(struct cubin *cubin, const struct link_hints *hints, struct error *err);

/* One file of new function bodies, read and checked. It does not change afterwards, so threads can share it. */
#pragma once

#include "rules/ptx_note.h"
#include "rules/template.h"

/* The file's code for one architecture, from which a splice takes the new bodies. */
struct donor {
    const struct cubin *cubin;   /* NULL for a fatbin's PTX entry */
    const struct template *note; /* that `build` left in it, or NULL */
    struct ptx_note ptx;
};

struct replacement {
    const char *name;          /* as messages call it */
    uint64_t hash;             /* of its name and contents */
    LIST(struct donor) donors; /* one for each architecture; cubins first */
    text_list keys;            /* of its functions' names; of a damaged file, those that can be made out */
    text_list kernels;         /* the keys that are kernels' */
    const char *problem;       /* why it cannot be used, or NULL */
};

/* Borrows `bytes`. */
struct replacement replacement_from_bytes(struct arena *arena, const char *name, struct span bytes);

/* Its cubin that best fits the target's architecture, or NULL. */
const struct donor *replacement_donor_for(const struct replacement *replacement, struct arch target);

/* It has device functions only. */
bool replacement_lacks_kernels(const struct replacement *replacement);

/* "sm_90" or "sm_90, sm_120". */
const char *replacement_architectures(struct arena *arena, const struct replacement *replacement);

/* Defines undefined symbols in each cubin of an image. */
#pragma once

#include "code/input.h"

struct symbol_fix {
    struct arena *arena;
    text_list names;     /* none for the reserved shared-memory symbols */
    unsigned long index; /* SHN_ABS or a section's; 0 for the section of the reserved symbols */

    text_list changed; /* a line for the user about each */
    bool misdefined;   /* the driver would refuse the result */

    bool *found; /* by name */
    text_list undefined;
    change_list changes;
};

/* `input` is one cubin or fatbin. Refuses a name that is undefined nowhere in it. */
bool symbol_fix_apply(struct symbol_fix *f, const struct input *input, struct span *result, struct error *err);

/* The types of a kernel's parameters, as far as its mangled name tells and a source file of its own can spell them. */
#pragma once

#include "base/arena.h"

struct parameter_type {
    const char *declared; /* as the program has it */
    const char *usable;   /* the same, or a pointer to void; NULL for a value whose type only the program defines */
    const char *header;   /* that `usable` needs, or NULL */
};

typedef LIST(struct parameter_type) parameter_type_list;

/* None if the name is not mangled. */
parameter_type_list parameter_types(struct arena *arena, const char *name);

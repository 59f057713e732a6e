/* The replacements and their templates at one moment. */
#pragma once

#include "rules/config.h"
#include "rules/replacement.h"

struct rule {
    const struct replacement *replacement;
    template_list templates; /* from the configuration; may be empty */
};

struct rules {
    LIST(struct rule) list;
    struct table by_key; /* of a function's name -> id_list of positions in `list` */
    bool wants_copies;   /* a file has only device functions, which a module may hold as copies inside its kernels */
    bool has_shapes;     /* a template gives a launch shape */
    bool control;        /* under A/B, a file that differs in nothing is timed against the original */
};

void rules_add(struct arena *arena, struct rules *rules, struct rule rule);

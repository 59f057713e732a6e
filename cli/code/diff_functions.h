/* What `diff` prints about two cubins. */
#pragma once

#include "code/input.h"

struct comparing {
    struct arena *arena;
    struct filter *filter;
    bool brief;
    size_t differences;
};

/* The functions that an input has only in fatbins without a cubin. */
struct uncompiled {
    const char *path;
    struct table keys;
};

/* Marks the functions of each that have a namesake in the other, by id. */
void compare_units(struct comparing *c, struct arena *arena, const struct unit *a, bool *paired_a, const struct unit *b,
                   bool *paired_b);

/* Tells of the functions that the other input has no code for. `paired` may be NULL. */
void report_alone(struct comparing *c, struct arena *arena, const struct unit *unit, const bool *paired,
                  const struct uncompiled *other);

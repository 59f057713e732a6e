/* The functions that a filter picks in an input, as the start of a replacement: a template, or an empty kernel. */
#pragma once

#include "code/input.h"

struct picks {
    struct arena *arena;
    struct filter *filter;
    size_t count;
    text_list globs;
    text_list pins;    /* each with a comment */
    const char *twice; /* a name that has two bodies for one architecture */
    struct table seen;
    text_list kernels;
    struct unit first; /* that has one of the kernels */
};

/* A visitor for a walk without PTX, whose context is the picks. */
bool picks_add_unit(struct arena *scratch, const struct unit *unit, void *context, struct error *err);

void picks_print_template(const struct picks *picks);

/* Refuses unless there is exactly one kernel. */
bool picks_print_stub(const struct picks *picks, struct error *err);

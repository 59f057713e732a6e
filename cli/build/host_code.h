/* Whether an edit changes what the host does, which no splice can apply. */
#pragma once

#include "base/arena.h"

struct host_difference {
    text_list names; /* of the functions and variables that differ; none if the host does the same */

    /* Of the first of them, in the original and in the edit. A section is NULL where that side lacks it. */
    const char *sections[2];
    uint64_t offset;
    bool is_code;

    /* Without this, each is a function that launches kernels, and still calls and refers to the same things. */
    bool beyond_launches;
};

/*
 * Both objects must have a section for each function and variable. What the edit only adds is no difference, unless it
 * runs when the program starts or ends.
 */
bool host_code_compare(struct arena *arena, struct span original, struct span edited,
                       struct host_difference *difference, struct error *err);

/* Where code that was linked with -rdc has no cubin for the device, the driver links those of its parts that fit. */
#pragma once

#include "code/input.h"

struct broken_link {
    const struct located_image *part; /* that has nothing for the device; NULL if the link is not broken */
    const char *symbol;               /* that the other parts need, and only it defines */
};

/* `parts` is as input_unlinked_parts() gives it. */
struct broken_link find_broken_link(struct arena *arena, const struct input *input, struct span parts, unsigned sm);

/* Says why a walk did not come to a function, where the file has it all the same: as PTX, or for other devices. */
#pragma once

#include "code/input.h"

#define ONLY_AS_PTX                                                                                                  \
    "only as PTX, which the driver compiles when the program loads it; `cubinshim run --dump DIR` saves that code, " \
    "so give DIR instead"

/* Refuses if that is why a pattern of the walk's filter has selected nothing. */
bool absence_check_patterns(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err);

/* For a walk that visited nothing. Always false. */
bool absence_explain_nothing(struct arena *arena, const struct input *input, const struct walk *walk,
                             struct error *err);

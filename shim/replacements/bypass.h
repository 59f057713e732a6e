/* Finds out, at the end, whether the program reached the driver's load calls past the shim. */
#pragma once

#include "base/arena.h"

void bypass_note_look_up(void);

/* Runtimes from CUDA 12 on use the other version of cuGetProcAddress. */
void bypass_note_old_look_up(void);

bool bypass_driver_is_loaded(void);

/* Whether the program has looked for a hooked call, or has started the driver without. */
bool bypass_driver_was_used(void);

/* Why loads may have passed us by, with the way out. NULL if there is no sign of that. It takes the loader's lock. */
const char *bypass_find(struct arena *arena);

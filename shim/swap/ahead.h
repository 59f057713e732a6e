/* Loads second modules when the program loads its own code, since a load in a launch waits for the stream. */
#pragma once

#include "registry/records.h"

/* For a function that the program has just asked for. NULL is ignored. */
void load_ahead_for_function(const struct handle *function);

/* For a context that the program has just retained, if the driver has loaded every library into it. */
void load_ahead_in_context(CUcontext handle);

/*
 * The ordinals of a kernel's or a graph's launches, from which each one's arm follows. They count from the start of the
 * process, so ranks agree even if a file reaches them at different moments. They outlive modules and executables.
 */
#pragma once

#include "registry/records.h"
#include "timing/timings.h"

/* One counter for each `name` and `code`, which tells namesakes apart. Only the name seeds the coins. NULL if memory
 * runs out. */
struct timings *turns_for(uint64_t name, uint64_t code);
struct timings *turns_of_kernel(struct kernel *kernel);

/* False, and said, if memory has run out, here or for `turns`. */
bool turns_take(struct timings *turns, const struct launch_shape *shape, CUdevice device, struct turn *turn);

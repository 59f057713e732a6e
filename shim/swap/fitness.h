/* Readies a second module for a launch. If that fails, the program's module runs in that context from then on. */
#pragma once

#include "driver/launch_call.h"
#include "swap/second_image.h"

/*
 * Gives it the program's attributes, and checks its shape and occupancy. `handle` is the one that is being launched,
 * and
 * `*shape` becomes the one to launch with.
 */
bool second_module_fits(struct second_module *second, struct second_image *image, struct handle *handle,
                        const struct launch_needs *needs, struct launch_shape *shape);

bool second_module_copy_constants(struct second_module *second, struct second_image *image, CUstream stream);

/* `result` may be CUDA_SUCCESS if `reason` says it all. Always false. */
bool second_module_give_up(struct second_module *second, struct second_image *image, const char *reason,
                           CUresult result);

/* Says why a driver call failed, if the cause may be a splice, missing or tcgen05 code, or the reserved symbols. */
#pragma once

#include "driver/cuda_api.h"
#include "registry/origins.h"
#include "timing/results.h"

/* For CUDA_ERROR_NOT_FOUND. True if it has said that the image has tcgen05 code, or is not linked. */
bool explain_refused_code(struct arena *arena, const char *call, const struct origin *origin);

void explain_failed_look_up(const char *call, CUresult result, const void *module, const char *name);

/* For a call on a function or kernel that the program holds. */
void explain_failed_call(const char *call, CUresult result, const void *function);
void explain_failed_attribute(CUresult result, const void *function, int attribute, int value);
void explain_failed_launch(CUresult result, const void *function, const struct launch_shape *shape);

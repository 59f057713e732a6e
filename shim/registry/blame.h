/* Tells when a replacement is what made a call fail: only if the original would have passed. */
#pragma once

#include "driver/cuda_api.h"
#include "rules/outcome.h"
#include "timing/results.h"

/* For a call that loads the code lazily, or is about that alone. */
void blame_for_loading(const char *call, CUresult result, const struct outcome *splice);

void blame_for_attribute(CUresult result, const struct outcome *splice, int attribute, int value);

/* The grid matters only for a cooperative launch. */
void blame_for_launch(CUresult result, const struct outcome *splice, const struct launch_shape *shape);

/* Both arms' times on one scale, to be drawn. */
#pragma once

#include "timing/results.h"

#define HISTOGRAM_BINS 32

/* Bins of equal width on a logarithmic scale. */
struct histogram {
    double low_us, high_us; /* 0 if nothing was timed */
    uint32_t counts[ARM_SIDES][HISTOGRAM_BINS];
};

struct histogram histogram_of(const struct shape_result *shape);

/* The way back, for events that hold a histogram. */
struct quantiles histogram_quantiles(const struct histogram *histogram, enum arm_side side);

void histogram_to_json(struct json object, const struct histogram *histogram);
struct histogram histogram_from_json(json_object *object);

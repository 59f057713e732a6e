/* Both arms' times on one scale, to be drawn. */
#pragma once

#include "timing/results.h"

#define HISTOGRAM_BINS 32

/* Bins of equal width on a logarithmic scale. */
struct histogram {
    double low_us, high_us; /* 0 if nothing was timed */
    uint32_t counts[ARM_SIDES][HISTOGRAM_BINS];
};

extern const char *const arm_names[ARM_SIDES];

struct histogram histogram_of(const struct shape_result *shape);

/* In microseconds, that many bins from the left. */
double histogram_time_at(const struct histogram *histogram, double bins);

/* From 0 at the left to 1 at the right. */
double histogram_place_of(const struct histogram *histogram, double us);

/* At least 1. */
uint32_t histogram_tallest(const struct histogram *histogram);

/* With three digits, so that the ends of the narrowest axis differ. */
const char *histogram_time_text(struct arena *arena, double us);

/* The inverse of histogram_of(), for the events of earlier releases, which hold a histogram and no quantiles. */
struct quantiles histogram_quantiles(const struct histogram *histogram, enum arm_side side);

void histogram_to_json(struct json object, const struct histogram *histogram);
struct histogram histogram_from_json(json_object *object);

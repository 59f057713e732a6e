/* A distribution of times in a few numbers, which can be merged. */
#pragma once

#include "base/arena.h"

#define NS_PER_US 1000.0
#define QUANTILES 31 /* odd, so that one of them is the median */

/*
 * The sorted times are cut into slices of equally many launches, and each slice gives its middle one. All zeros stands
 * for no times.
 */
struct quantiles {
    uint64_t ns[QUANTILES];
};

struct weighted_quantiles {
    const struct quantiles *quantiles;
    uint64_t launches;
};

/* Sorts the times. */
struct quantiles quantiles_of(float *microseconds, size_t count);

struct quantiles quantiles_merge(struct arena *arena, const struct weighted_quantiles *parts, size_t count);

static inline double quantiles_median_us(const struct quantiles *quantiles)
{
    const size_t middle = QUANTILES / 2;

    return (double)quantiles->ns[middle] / NS_PER_US;
}

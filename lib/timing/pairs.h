/* The times of one shape's launches under A/B, in fixed memory. They may come in any order, or never. */
#pragma once

#include "timing/quantiles.h"
#include "timing/statistics.h"

#define OPEN_PAIRS 16u
#define KEPT_TIMES 256u

enum arm_side { ORIGINAL, REPLACEMENT, ARM_SIDES };

struct half_pair {
    uint64_t coin;
    float us;
    uint8_t side;
    bool waiting; /* for its partner */
};

/* The launches whose partner's time did not come. */
struct lone_times {
    double count, sum, squares;
};

struct arm_times {
    uint64_t count;
    float kept[KEPT_TIMES]; /* a uniform sample of all, for the medians */
    struct lone_times lone;
};

struct pairs {
    struct half_pair open[OPEN_PAIRS];
    uint64_t whole; /* pairs of which both times came */
    struct sums of_whole;
    struct sketch sketch;
    struct arm_times arms[ARM_SIDES];
};

/* The two launches of a pair have the same coin, and find each other by it. */
void pairs_add(struct pairs *pairs, uint64_t coin, enum arm_side side, float microseconds);

/* One time stands for `each` launches, and those that went untimed are taken to be like the rest. */
struct estimate pairs_estimate(const struct pairs *pairs, uint64_t launches, uint32_t each);

/* Sorts the kept times. */
struct quantiles pairs_quantiles(struct pairs *pairs, enum arm_side side);

/* The times of one shape's launches under A/B, in fixed memory. They may come in any order, or never. */
#pragma once

#include "timing/quantiles.h"
#include "timing/statistics.h"

#define OPEN_PAIRS 16u
#define KEPT_TIMES 256u

enum arm_side { ORIGINAL, REPLACEMENT, ARM_SIDES };

struct half_pair {
    uint64_t pair;
    float us;
    uint8_t side;
    bool waiting; /* for its partner */
};

struct arm_times {
    uint64_t count;
    float kept[KEPT_TIMES]; /* a uniform sample of all, for the medians */
    /* Those whose partner did not come. */
    uint64_t lone;
    double lone_sum, lone_squares;
};

struct pairs {
    struct half_pair open[OPEN_PAIRS];
    uint64_t whole;
    struct sums of_whole;
    struct arm_times arms[ARM_SIDES];
};

void pairs_add(struct pairs *pairs, uint64_t pair, enum arm_side side, float microseconds);

/* Launches that went untimed are taken to be like the rest. Uses `pairs` up, so give it a copy. */
struct estimate pairs_conclude(struct pairs *pairs, uint64_t launches, struct quantiles quantiles[ARM_SIDES]);

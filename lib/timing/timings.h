/*
 * One kernel's launches, grouped by shape, in bounded memory: either to compare two arms, or for the profile. It says
 * which arm a launch runs and whether to time it. The caller does the locking.
 */
#pragma once

#include "timing/results.h"

#define MOST_SHAPES 64u /* that are listed one by one; the others are grouped by size */

struct group;

/* All zeros is an empty profile. */
struct timings {
    bool compares;
    uint64_t seed;
    uint64_t launches, timed;
    struct group *groups, *latest;
    size_t group_count;
};

/* What was drawn for one launch, and where its time goes. */
struct ticket {
    struct group *group;
    bool to_time;
    enum arm_side side;
    uint64_t pair;
    float stands_for; /* launches, in the profile's sample */
};

/* Counts a launch. False if memory runs out. */
bool timings_draw(struct timings *timings, const struct launch_shape *shape, int device, struct ticket *ticket);

/* The launch did not happen after all. */
void timings_cancel(struct timings *timings, const struct ticket *ticket);

void timings_add(struct timings *timings, const struct ticket *ticket, float microseconds);
void timings_free(struct timings *timings);

/* Reading takes three steps, so that only the quick one in the middle needs the lock. */
struct timings_copy {
    struct group *groups;
    struct pairs *pairs;
    size_t count;
};

struct timings_copy timings_copy_reserve(struct arena *arena, size_t groups, bool compares);
void timings_copy_fill(struct timings_copy *copy, const struct timings *timings);
shape_list timings_copy_shapes(struct arena *arena, struct timings_copy *copy); /* most launches first */

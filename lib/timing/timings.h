/*
 * One kernel's launches, grouped by shape, in bounded memory: to take turns between arms, to compare two, or for the
 * profile. The caller does the locking.
 */
#pragma once

#include "timing/results.h"

#define MOST_SHAPES 64u /* that are listed one by one; the others are grouped by size */

struct group;

/* All zeros is an empty one that does not compare. */
struct timings {
    bool compares;
    uint64_t seed;
    uint64_t launches, timed;
    struct group *groups, *latest;
    size_t group_count;
};

struct group_key {
    struct launch_shape shape; /* all zeros for a class of sizes */
    uint32_t size_class;       /* 0 for a shape that is listed by itself */
    int device;
    /* When comparing in a graph: its nodes that are timed as one, and how many kernels take turns at being timed. */
    uint32_t nodes, rivals;
    uint32_t apart; /* 1 for launches that the replacement cannot take, so that no others speak for them */
};

/* Which arm a launch runs. That follows from its ordinal alone, so all ranks of a job run the same arm. */
struct turn {
    struct group_key key;
    uint64_t coin; /* the same for both launches of a pair */
    enum arm_side side;
    uint64_t ordinal;
};

/* Where one launch's time goes. */
struct ticket {
    struct timings *timings;
    struct group *group; /* NULL for none: memory ran out */
    bool to_time;
    enum arm_side side;
    uint64_t coin;
    uint32_t nodes;   /* of a graph, whose times it adds up; otherwise 1 */
    uint32_t counted; /* launches */
    float stands_for; /* in the profile's sample: launches of each of those nodes */
};

/* The turn of the next launch of that shape. False if memory runs out. */
bool timings_take_turn(struct timings *turns, const struct launch_shape *shape, int device, struct turn *turn);

/* Each of these counts a launch. */
struct ticket timings_compare(struct timings *comparison, const struct turn *turn);
struct ticket timings_profile(struct timings *profile, const struct launch_shape *shape);

/* Graphs are counted in bulk, and are timed when the caller sees fit. */
bool timings_count(struct timings *profile, const struct launch_shape *shape, uint64_t launches);
struct ticket timings_sample(struct timings *profile, const struct launch_shape *shape, uint32_t nodes,
                             float stands_for);

/* The launch did not happen after all. */
void timings_cancel(const struct ticket *ticket);

void timings_add(const struct ticket *ticket, float microseconds);

/* How many launches of the ticket's group have been timed. */
uint64_t timings_timed_like(const struct ticket *ticket);

void timings_free(struct timings *timings);

/* Of a comparison, over all shapes. */
struct estimate timings_estimate(const struct timings *comparison);

/* Reading takes three steps, so that only the quick one in the middle needs the lock. */
struct timings_copy {
    struct group *groups;
    struct pairs *pairs;
    size_t count;
};

struct timings_copy timings_copy_reserve(struct arena *arena, size_t groups, bool compares);
void timings_copy_fill(struct timings_copy *copy, const struct timings *timings);
shape_list timings_copy_shapes(struct arena *arena, struct timings_copy *copy); /* most launches first */

/* From timed launches to a ratio of total times, an interval and a verdict. docs/ab.md explains the method. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * Sums over independent draws, each of which adds `a` to the original's total time and `b` to the replacement's.
 * Shapes, contexts and processes are merged by adding these, so every way of merging gives one answer.
 */
struct sums {
    double a, b, aa, ab, bb;
};

#define SKETCH_CELLS 32

/*
 * Ranks toss the same coins, and so do the shapes of one graph launch. Each pair also adds its times, with a sign, to a
 * cell that its coin names. The squares of merged cells then show how far the parts' errors go together.
 */
struct sketch {
    double a[SKETCH_CELLS], b[SKETCH_CELLS];
    struct sums apart; /* over the cells of each part by itself */
};

struct estimate {
    uint64_t launches;
    uint64_t timed;     /* of those */
    uint64_t unknown;   /* launches of shapes of which none was timed; `totals` say nothing of them */
    uint64_t samples;   /* fewer than `timed` where one stands for several nodes of a graph */
    double timed_us;    /* what the timed ones took */
    struct sums totals; /* in microseconds, had all the launches run one arm */
    struct sketch sketch;
    uint32_t candidates; /* the most that were compared with this original at once */
    bool trimmed;        /* from a release that left slow launches out */
};

enum ab_verdict { AB_INCONCLUSIVE, AB_SAME, AB_FASTER, AB_SLOWER };

extern const char *const ab_verdict_names[];

struct judgement {
    bool has_interval;
    double ratio, low, high; /* the replacement's time over the original's; `ratio` is 0 without data */
    enum ab_verdict verdict;
    uint64_t launches_needed;        /* about how many more, if inconclusive */
    double launch_share, time_share; /* that were timed */
};

void sums_add(struct sums *into, struct sums more, double weight);
void estimate_add(struct estimate *into, const struct estimate *more);

struct judgement judge(const struct estimate *estimate);

/*
 * For the times of whole graphs, of which the compared kernel takes `part`, from 0 to 1. The allowance for a slow
 * launch that was not seen shrinks to that part.
 */
struct judgement judge_whole(const struct estimate *estimate, double part);

/* Stricter than the verdict `slower`, because it is asked again and again while the program runs. */
bool estimate_is_clearly_slower(const struct estimate *estimate);

/* A launch and its two events take a few microseconds whatever the kernel does. */
#define SHORT_KERNEL_US 10

bool estimate_is_short(const struct estimate *estimate);

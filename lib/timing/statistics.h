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

struct estimate {
    uint64_t launches;
    uint64_t timed;     /* of those */
    uint64_t unknown;   /* launches of shapes of which none was timed; `totals` say nothing of them */
    double timed_us;    /* what the timed ones took */
    struct sums totals; /* in microseconds, had all the launches run one arm */
    bool trimmed;       /* from a release that left slow launches out */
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

/* A launch and its two events take a few microseconds whatever the kernel does. */
#define SHORT_KERNEL_US 10

bool estimate_is_short(const struct estimate *estimate);

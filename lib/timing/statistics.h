/* From paired timings to a ratio, an interval and a verdict. docs/ab.md explains the method. */
#pragma once

#include "base/arena.h"

/* Two launches in a row of one shape, in microseconds. */
struct timed_pair {
    float original, replacement;
};

/* What one launch shape shows. */
struct estimate {
    uint64_t pairs;
    double log_ratio;
    double standard_error; /* of log_ratio */
    double freedom;
    double original_us; /* a typical launch */
    double weight;      /* the time that all its launches take as the original */
};

enum ab_verdict { AB_INCONCLUSIVE, AB_SAME, AB_FASTER, AB_SLOWER };

extern const char *const ab_verdict_names[];

struct judgement {
    bool has_interval;
    double ratio, low, high; /* the replacement's time over the original's; `ratio` is 0 without data */
    enum ab_verdict verdict;
    uint64_t launches_needed; /* about how many more, if inconclusive */
};

struct estimate estimate_ratio(struct arena *arena, const struct timed_pair *pairs, size_t count, uint64_t launches);

/* Weighs the shapes by their time. */
struct judgement judge_estimates(const struct estimate *estimates, size_t count);

double student_t_975(double freedom);

/* The shim may load no library but libc, so it has no libm. */
double natural_log(double x);
double exponential(double x);

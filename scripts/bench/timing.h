/* What the benchmarks' programs share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

static inline double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The least that one call took, in seconds, over at least five calls and half a second. */
static inline double best_of(void (*work)(void))
{
    double best = 1e9;
    int calls = 0;

    for (const double end = now() + 0.5; calls < 5 || now() < end; calls++) {
        const double start = now();

        work();
        const double took = now() - start;
        best = took < best ? took : best;
    }
    return best;
}

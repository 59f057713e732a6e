/* Shared by measures.c, which fills these, and measure_reports.c, which reads them. */
#pragma once

#include "timing/measures.h"

#define MOST_SHAPES 64u  /* of one kernel; further ones are counted together, and not compared */
#define KEPT_PAIRS 4096u /* of one shape; past that, a uniform sample of them */
#define OPEN_PAIRS 64u

struct shape_measure {
    struct launch_shape shape;
    CUcontext context; /* under A/B, since devices differ in speed */
    _Atomic uint64_t launches;
    uint64_t seed;

    /* The rest belongs to whoever collects timers. */
    uint64_t timed;
    double total_us;
    struct trial_data *trial;
};

struct trial_data {
    struct {
        uint64_t pair; /* plus 1 */
        float us;
    } open[OPEN_PAIRS];
    uint64_t pair_count;
    struct timed_pair pairs[KEPT_PAIRS];
};

struct measure {
    uint64_t key;
    bool is_trial, control;
    uint64_t code, file_hash, cubin;
    char *function, *file, *library;
    atomic_bool overlaps, in_graph, ended, concluded;
    struct shape_measure *_Atomic shapes[MOST_SHAPES + 1];
    uint64_t seen_launches, reported_launches, reported_at; /* the watcher's */
    bool reports_pause;
    struct measure *next;
    UT_hash_handle hh;
};

/* Newest first. */
extern struct measure *_Atomic all_measures;

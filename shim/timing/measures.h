/* What the timers find for each kernel. Measures outlive their modules, so one that is loaded again adds to them. */
#pragma once

#include "registry/records.h"
#include "report/event_file.h"
#include "timing/timings.h"

struct measure {
    uint64_t key;
    struct arena arena;
    struct kernel_result subject; /* without shapes */
    uint64_t file_hash;
    atomic_bool overlaps, in_graph;

    /* LOCK_TIMING. */
    struct timings timings;
    unsigned references; /* of a comparison: from arms, and from launches that are still being timed */
    bool inherited;      /* from the process that forked this one */
    UT_hash_handle hh;

    /* The reporter's. */
    uint64_t reported, appended; /* counts of launches and times */
    struct event_place place;
};

/* One launch's place in a measure. */
struct draw {
    struct measure *measure; /* NULL for none */
    struct ticket ticket;
};

/* Where one launch's time goes. */
struct sample {
    struct draw profile, comparison;
};

static inline bool sample_wants_time(const struct sample *sample)
{
    return sample->profile.ticket.to_time || sample->comparison.ticket.to_time;
}

/* These give NULL if memory runs out. The comparison of a replacement with its original comes with a reference. */
struct measure *measure_comparison(const struct outcome *outcome);
struct measure *measure_profile(struct kernel *kernel);
void measure_release(struct measure *comparison);

/* Counts a launch. `measure` may be NULL, and the ticket then has none either; so too if memory runs out. */
struct draw measure_draw(struct measure *measure, const struct launch_shape *shape, CUdevice device);

/* The launch did not happen as it was drawn. */
void measure_cancel(struct draw *draw);

/* The rest need LOCK_TIMING. */
struct measure *measures_first(void); /* oldest first, and on by `hh.next` */

/* False if something still refers to it. Otherwise the caller owns it, and frees it with measure_free(). */
bool measure_detach(struct measure *comparison);
void measure_free(struct measure *measure);

/* A forked child starts from nothing. */
void measures_restart(void);

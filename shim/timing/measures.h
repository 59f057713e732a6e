/* What the timers find for each kernel. Measures outlive their modules, so one that is loaded again adds to them. */
#pragma once

#include "registry/records.h"
#include "report/event_file.h"
#include "timing/timings.h"

struct measure {
    uint64_t key;
    struct arena arena;
    struct kernel_result subject; /* without shapes */
    uint64_t file_hash;           /* the replacement's own, whatever template it has */
    atomic_bool overlaps, in_graph, stopped;
    _Atomic uint32_t candidates;
    _Atomic int grace; /* launches that it gets although it has stopped */

    /* LOCK_TIMING. */
    struct timings timings;
    struct timings graphs; /* of a comparison: the whole launches of graphs */
    uint64_t next_review;  /* the count of times at which to ask whether it should stop */
    unsigned references;   /* of a comparison: from arms, and from launches that are still being timed */
    bool inherited;        /* from the process that forked this one */
    UT_hash_handle hh;

    /* The reporter's. */
    uint64_t reported, appended; /* counts of launches and times */
    struct event_place place;
    bool stop_told;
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
struct measure *measure_comparison(const struct outcome *subject, uint64_t file_hash, uint64_t reach);
struct measure *measure_profile(struct kernel *kernel);
void measure_retain(struct measure *comparison);
void measure_release(struct measure *comparison);

/* Each counts a launch. The draw has no measure if memory runs out, or if a profile is NULL. */
struct draw measure_draw(struct measure *profile, const struct launch_shape *shape);
struct draw measure_compare(struct measure *comparison, const struct turn *turn);
struct draw measure_compare_graph(struct measure *comparison, const struct turn *turn);

/*
 * Counts a launch that a stopped candidate did not get, so that its ratio stays that of the program's mix of shapes. A
 * shape on which it has hardly been tried earns it some more.
 */
void measure_pass(struct measure *comparison, const struct turn *turn);

static inline bool measure_takes_grace(struct measure *comparison)
{
    return comparison->grace > 0 && atomic_fetch_sub(&comparison->grace, 1) > 0;
}

/* As timings_count() and timings_sample(). */
void measure_count(struct measure *profile, const struct launch_shape *shape, uint64_t launches);
struct draw measure_sample(struct measure *profile, const struct launch_shape *shape, uint32_t nodes, float stands_for);

/* The launch did not happen as it was drawn. */
void measure_cancel(struct draw *draw);

/* The rest need LOCK_TIMING. */
void measure_add_time(const struct draw *draw, float microseconds);
struct measure *measures_first(void); /* oldest first, and on by `hh.next` */

/* False if something still refers to it. Otherwise the caller owns it, and frees it with measure_free(). */
bool measure_detach(struct measure *comparison);
void measure_free(struct measure *measure);

/* A forked child starts from nothing. */
void measures_restart(void);

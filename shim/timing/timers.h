/* Times launches with pairs of events on the program's own stream. Nothing here waits for the GPU. */
#pragma once

#include "timing/measures.h"
#include "timing/traffic.h"

struct timer {
    CUevent start, end;
    struct timer *more; /* whose times are added to its own */

    /* Private. */
    uintptr_t stream;
    struct sample sample;
    struct timer *next, *prev;
};

/* The context must be current. NULL if the launch must go untimed: too many are in flight, or the driver refuses. */
struct timer *timer_start(struct context *context, CUstream stream);

/* `sample` is NULL if the launch failed. The time is dropped if it holds another thread's launch too. */
void timer_stop(struct context *context, struct timer *timer, CUstream stream, struct passage passage,
                const struct sample *sample);

/* For events that a graph records. NULL as above. With `sample` NULL they are given back unused. */
struct timer *timer_take(struct context *context);
void timer_submit(struct context *context, struct timer *timer, CUstream stream, const struct sample *sample);

/* Collects every timer that has finished. The caller holds or owns the context. */
void timers_collect(struct context *context);
void timers_collect_everywhere(void);

/* For a context whose events are gone, or that a forked child cannot use. */
void timers_free(struct context *context);

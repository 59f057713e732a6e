/* Times launches with pairs of events on the program's own stream. Nothing here waits for the GPU. */
#pragma once

#include "timing/measures.h"

struct timer;

/* NULL if the launch must go untimed: too many are in flight, or the driver refuses. */
struct timer *timer_start(CUcontext context, CUstream stream);

/* `sample` is NULL if the launch failed. Also collects a few earlier timers. */
void timer_stop(struct timer *timer, CUstream stream, const struct sample *sample);

/* Collects every timer that has finished. */
void timers_collect_all(void);

/* Keeps everyone else from collecting, and so from changing any measure, until timers_resume(). */
void timers_pause(bool collect_first);

/* `destroyed` is a context whose events have gone meanwhile, or NULL. */
void timers_resume(CUcontext destroyed);

/* In a forked child, which cannot use its parent's events. */
void timers_forget(void);

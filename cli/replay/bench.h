/* One record on the GPU, in the worker. An error of ERROR_INVALID means that the context is lost. */
#pragma once

#include "replay/channel.h"
#include "replay/kernel.h"
#include "replay/reference.h"

struct bench {
    struct arena *arena;
    const struct criteria *criteria;
    const struct recorded *recorded;
    struct channel *channel;
    struct kernel original;
    struct reference reference;
    double limit_s;  /* for one launch */
    double waited_s; /* for the last */
};

/* ---- runs.c ---- */

/* Launches it on that state, and gives the one that follows. That shares what it can with `likely`. */
bool bench_run(struct arena *arena, struct bench *bench, const struct kernel *kernel, struct state start,
               struct state likely, struct state *end, struct error *err);

/* Times it against the original. Its own launch comes last, and `end` is what that left. */
bool bench_time(struct arena *arena, struct bench *bench, const struct kernel *kernel, struct estimate *times,
                struct state *end, struct error *err);

/* ---- original.c ---- */

/* Refuses a record that proves nothing of a candidate. `recorded` is its end state. */
bool bench_learn_original(struct bench *bench, struct state recorded, struct error *err);

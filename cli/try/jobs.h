/* The state of `try`, and the builds and replays that it runs, one at a time. */
#pragma once

#include "try/session.h"

struct session {
    struct arena *arena, *scratch; /* the second for one turn of the loop */
    const struct try_request *request;
    struct watched_source *source;
    const struct workspace *workspace;
    struct error *err;

    struct child program, job;
    int64_t ended_at, looked_at; /* 0 while the program runs; of the last look at its events */
    int stop_signal;
    text_list records;

    unsigned saves;
    struct edit *latest;  /* NULL until the latest save has been built */
    struct edit *running; /* an earlier one, which the program has until a later one passes; or NULL */
    struct edit *written; /* to the output, or NULL */
    struct edit *at_work; /* the job's */
    bool building, told_how;
    text_list replaying;

    /* Of the last build. */
    struct timespec build_time;
    int64_t built_at;
    uint64_t dump_size;
    size_t record_count;
    bool refused; /* perhaps only since its kernels have not run yet */
    const char *told_error;
};

/* False once there is nothing left to do, or if a job cannot be started. */
bool jobs_start_next(struct session *s);

/* For a job that has ended. Gives its edit, which now has what the job found. */
struct edit *jobs_finish(struct session *s);

void jobs_cancel(struct session *s);

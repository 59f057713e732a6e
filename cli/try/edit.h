/* One saved state of the source, and what has been learnt of it. */
#pragma once

#include "replay/replay.h"
#include "report/event_log.h"

struct shape_check {
    bool passed;
    const char *unchecked; /* why a record of it is, or NULL */
};

struct kernel_time {
    enum { NOT_TIMED, TIMED_IN_PROGRAM, TIMED_IN_REPLAY } source;
    struct judgement judgement;
    double original_us, replacement_us; /* of a launch */
    struct graph_gain graph;            /* zeros without one */
};

/* A kernel that the edit changes, and that the program runs. */
struct kernel_check {
    const char *function;
    size_t counts[VERDICTS];
    const char *reasons[VERDICTS]; /* of the first with each */
    struct table by_shape;
    LIST(struct shape_check *) shapes;
    const char *left_out;  /* why some of its launches were not checked, or NULL */
    const char *unswapped; /* why the program cannot run the edit, or NULL */
    uint64_t next_look;    /* timed launches */
    struct kernel_time time;
    unsigned told; /* a summary of what the user last heard */
};

struct edit {
    struct arena *arena;
    unsigned number;
    const char *name, *path; /* of its built file */
    const char *error;       /* of the build or the replay, or NULL */
    const char *remark;      /* why no record is of use, or NULL */
    bool offered;            /* to the program, which runs it only for the shapes that have passed */
    bool replayed_for_times;
    bool keeps_state;      /* so its records are always replayed together */
    struct table replayed; /* records */
    text_list missed;      /* kernels that also ran as other code, to which it does not apply */
    text_list changed;     /* kernels without a record */
    LIST(struct kernel_check *) kernels;
};

/* Takes the JSON of a replay. False if it is none. */
bool edit_add_replay(struct edit *edit, struct span text);

/* Before all the records are replayed again. */
void edit_forget_replays(struct edit *edit);

/* Takes the program's events so far. After its end they are `final`. */
void edit_add_events(struct edit *edit, const struct event_log *log, bool final);

/* `reason` may be NULL, and may be set to NULL. */
enum verdict kernel_verdict(const struct kernel_check *kernel, const char **reason);
enum verdict edit_verdict(const struct edit *edit);

bool edit_has_pass(const struct edit *edit);
bool edit_is_timed(const struct edit *edit);

/* Event files, summed up over any number of processes. */
#pragma once

#include "base/table.h"
#include "report/missing_code.h"
#include "report/replays.h"

/* All the events of one kind that have the same function, file and reason. */
struct happening {
    const char *event, *file, *reason; /* the last two may be NULL */
    uint64_t times;
    size_t processes;
};

enum tone { TONE_NEUTRAL, TONE_GOOD, TONE_DOUBTFUL, TONE_BAD };

struct phrase {
    const char *words; /* "refused" */
    enum tone tone;
};

struct phrase happening_phrase(const struct happening *happening);

/* "4x in 2 processes" */
const char *happening_count_text(struct arena *arena, const struct happening *happening);

struct function_history {
    const char *function;
    uint64_t loads;
    LIST(struct happening *) happenings;
};

struct event_log {
    struct arena *arena;
    size_t processes, events, skipped_lines;
    LIST(struct function_history *) functions;
    LIST(struct happening *) others; /* about no one function */
    text_list programs, hosts;
    struct missing_codes missing;
    struct replays replays;

    struct arena *scratch;   /* for one line */
    struct table seen;       /* the keys of all that is counted or listed only once */
    struct table histories;  /* by function */
    struct table happenings; /* by kind, function, file and reason */
    struct table latest;     /* each process's last result on each subject */
    LIST(struct kernel_result *) results;
};

/*
 * A line that is no event is counted and skipped: a process may have been killed while writing it. The
 * whole output of `replay --json` is taken as a line too.
 */
bool event_log_add_line(struct event_log *log, struct span line, struct error *err);

/*
 * The profile's results, or with `compares` those of A/B: one for each body of a function, merged over the processes.
 * A/B has one for each replacement too, and only that file's newest version counts.
 */
result_list event_log_results(const struct event_log *log, bool compares);

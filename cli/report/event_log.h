/* Event files, summed up over any number of processes. */
#pragma once

#include "base/table.h"
#include "report/missing_code.h"
#include "report/replays.h"

/* The same thing, however often it was said. */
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

    struct arena *scratch;
    struct table seen, histories, happenings, latest;
    LIST(struct kernel_result *) results;
};

/*
 * A line that is no event is counted and skipped: a process may have been killed while writing it. The
 * whole output of `replay --json` is taken as a line too.
 */
bool event_log_add_line(struct event_log *log, struct span line, struct error *err);

/*
 * One for each body of a function, merged over the processes. Under A/B, one for each file too: its latest version's.
 */
result_list event_log_results(const struct event_log *log, bool ab);

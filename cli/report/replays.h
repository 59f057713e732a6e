/* What `replay --json` printed. */
#pragma once

#include "timing/results.h"

/* One file's verdict on one record, or its worst on all the records of a kernel. */
struct replay_row {
    const char *function, *record, *reason; /* each may be NULL */
    const char *file, *verdict;
    struct judgement speed; /* its ratio is 0 if it was not timed */
    double original_us, replacement_us;
    struct launch_shape shape;      /* of one record */
    uint64_t records, with_verdict; /* of a summary */
    text_list unrecorded;           /* of a summary: kernels that the file changes, and that have no record */
    text_list missed;               /* of a summary: recorded kernels of its names, to whose code it does not apply */
    size_t source;                  /* the number of the output that it is from */
};

typedef LIST(struct replay_row) replay_row_list;

struct replays {
    replay_row_list summaries; /* one for each file and kernel */
    replay_row_list trials;    /* one for each file and record */
    size_t sources;
};

/* False, with nothing added, if `output` is not what `replay --json` prints. */
bool replays_add(struct arena *arena, struct replays *replays, json_object *output);

enum replay_standing { REPLAY_RIGHT, REPLAY_UNPROVEN, REPLAY_WRONG };

enum replay_standing replay_standing(const struct replay_row *row);

/* Whether the trial is one of those that the summary is of. */
bool replay_sums_up(const struct replay_row *summary, const struct replay_row *trial);

/* Whether a replay found a file of that name wrong for that kernel. A/B would not notice. */
bool replays_found_wrong(const struct replays *replays, const struct kernel_result *comparison);

const char *replay_function(const struct replay_row *row);

/* "12 us -> 4.9 us", or empty unless it was right and was timed. */
const char *replay_times_text(struct arena *arena, const struct replay_row *row);

/* The reason for its verdict, and what the verdict does not cover. */
text_list replay_notes(struct arena *arena, const struct replay_row *row);

void replays_to_json(struct json root, const struct replays *replays);

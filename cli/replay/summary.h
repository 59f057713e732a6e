/* A replay's results, for people and for programs. */
#pragma once

#include "replay/replay.h"

/* One file's trials on all the records of one kernel. */
struct summary {
    const struct candidate *candidate;
    const char *function;            /* NULL for a file that applies to no record */
    const struct finding *worst;     /* the first of them */
    const struct recorded *worst_on; /* or NULL */
    size_t counts[VERDICTS];
    struct estimate times;
};

typedef LIST(struct summary) summary_list;

/* By kernel, and then the best first. */
summary_list replay_summarise(const struct replay *replay);

/* The kernels that it changes, and of which there is no record. */
text_list candidate_unrecorded(const struct replay *replay, const struct candidate *candidate);

/* ---- table.c ---- */

void replay_print_table(const struct replay *replay, const summary_list *summaries);

/* ---- json.c ---- */

void replay_print_json(const struct replay *replay, const summary_list *summaries);

/* ---- passes.c ---- */

/* Notes the shapes on which each file was right. One that was wrong anywhere gets none. */
bool replay_write_passes(const struct replay *replay, const summary_list *summaries, const char *directory,
                         struct error *err);

/* All that `report` has read, and its three forms. */
#pragma once

#include "report/event_log.h"
#include "report/ranking.h"

struct report {
    struct arena *arena;
    struct event_log log;
    result_list profile; /* most time first */
    ranking_list rankings;
};

/* ---- read.c ---- */

/* Each is an event file, or the output of `replay --json`. */
bool report_read(struct report *report, const text_list *paths, struct error *err);

/* ---- text.c ---- */

struct text_style {
    size_t width;
    bool all; /* no list is cut */
    bool full_names;
    bool wraps_reasons; /* as on a terminal; elsewhere each stays one line, for grep */
};

void report_print_text(const struct report *report, const struct text_style *style);

/* ---- json.c ---- */

void report_print_json(const struct report *report);

/* ---- html.c ---- */

struct span report_as_html(const struct report *report);

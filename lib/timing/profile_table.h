/* The profile as a table, the same in the log and in `report`. The results come sorted by time. */
#pragma once

#include "timing/results.h"

struct table_style {
    size_t width, most_rows;
    bool full_names; /* each kernel's details follow its row, however long they are */
    const char *(*demangle)(struct arena *arena, const char *name); /* may be NULL */
};

/* The terminal's width if `fd` is a terminal, and otherwise a fixed one. */
size_t table_width(int fd);

/* "3 kernels, 1200 launches, 41 ms of GPU time" */
const char *profile_summary(struct arena *arena, const result_list *profile);

/* A heading, the rows, and notes. */
text_list profile_table(struct arena *arena, const result_list *profile, const struct table_style *style);

/* These have one item for each result. A handle is "-" where the code is unknown. */
text_list results_handles(struct arena *arena, const result_list *results);
text_list results_short_names(struct arena *arena, const result_list *results, size_t width);

double profile_total_us(const result_list *profile);

/* The mean time of a launch, or "untimed". */
const char *profile_mean_text(struct arena *arena, const struct estimate *estimate);

/* Whether its time leaves out launches that could not be timed. */
bool profile_is_partial(const struct kernel_result *result);

/* What a kernel's time rests on, and what it leaves out; may be empty. */
text_list profile_caveats(struct arena *arena, const struct kernel_result *result);

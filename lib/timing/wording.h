/* Results in words, the same in the log and in `report`. */
#pragma once

#include "timing/results.h"

/* "1 launch" or "3 launches" */
const char *count_text(struct arena *arena, uint64_t count, const char *one, const char *several);

const char *shape_text(struct arena *arena, const struct launch_shape *shape);

/* "faster: ratio 0.910 (95% interval 0.900 to 0.920)" */
const char *judgement_text(struct arena *arena, const struct judgement *judgement);

/* "faster: 0.91 (0.90 to 0.92)" */
const char *judgement_brief(struct arena *arena, const struct judgement *judgement);

/* "41 us" or "3.2 ms" */
const char *duration_text(struct arena *arena, double microseconds);

/* The medians, and how much of the work was timed. */
const char *evidence_text(struct arena *arena, const struct shape_result *of);

/* "a launch of the whole graph gains 41.0 us (39.0 to 43.0) of 3200.0 us", or NULL. */
const char *graph_gain_text(struct arena *arena, const struct kernel_result *result);

/* What the reader should know before trusting an A/B result; may be empty. */
text_list result_caveats(struct arena *arena, const struct kernel_result *result);

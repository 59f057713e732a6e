/* The A/B results, as `report` shows them. */
#pragma once

#include "report/ranking.h"

/* What a result rests on, and what to know before trusting it. */
text_list comparison_notes(struct arena *arena, const struct kernel_result *result);

/* Each candidate, with a histogram for each shape. */
void print_ranking(struct arena *arena, const struct ranking *ranking, size_t width);

/* Each as in the event file, with its ranks, and a histogram for each shape. */
void comparisons_to_json(struct json array, const ranking_list *rankings);

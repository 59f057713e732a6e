/* The profile and the A/B results, as `report` shows them. */
#pragma once

#include "report/ranking.h"
#include "timing/profile_table.h"

void print_profile(struct arena *arena, const result_list *profile, const struct table_style *style);
void print_comparisons(struct arena *arena, const ranking_list *rankings);

/* Each as in the event file, with its ranks, and a histogram for each shape. */
void comparisons_to_json(struct json array, const ranking_list *rankings);

/* The profile and the A/B results, as `report` shows them. */
#pragma once

#include "timing/results.h"

void print_profile(struct arena *arena, const result_list *profile);
void print_comparisons(struct arena *arena, const result_list *comparisons);

/* As in the event file, with a histogram for each shape. */
void comparison_to_json(struct json object, const struct kernel_result *result);

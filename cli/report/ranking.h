/* The candidates for each original body, in the order of their ratios. */
#pragma once

#include "base/table.h"
#include "timing/results.h"

struct placing {
    const struct kernel_result *result;
    double ratio;
};

/* The fastest first. Those without a ratio are left out. */
struct order {
    struct placing *items;
    size_t count, capacity;
    struct launch_shape shape;
};

struct ranking {
    LIST(const struct kernel_result *) results; /* those of `overall`, and then `unplaced` */
    struct order overall;
    LIST(const struct kernel_result *) unplaced; /* without a ratio */
    LIST(struct order *) shapes;
    struct table by_shape;
};

typedef LIST(struct ranking *) ranking_list;

ranking_list rank_candidates(struct arena *arena, result_list comparisons);

/* The function's name, for each ranking. */
text_list ranking_functions(struct arena *arena, const ranking_list *rankings);

/* For a shape of one of its results. */
const struct order *ranking_order_for(const struct ranking *ranking, const struct launch_shape *shape);

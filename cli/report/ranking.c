#include "report/ranking.h"

#include <stdlib.h>

/* False if there is no ratio to place it by. */
static bool place(struct arena *arena, struct order *order, const struct kernel_result *result,
                  const struct estimate *estimate)
{
    const double ratio = judge(estimate).ratio;

    if (ratio > 0)
        LIST_PUSH(arena, *order, (struct placing){result, ratio});
    return ratio > 0;
}

static void enter(struct arena *arena, struct ranking *ranking, const struct kernel_result *result)
{
    const struct estimate overall = result_estimate(result);

    if (!place(arena, &ranking->overall, result, &overall))
        LIST_PUSH(arena, ranking->unplaced, result);
    for (size_t i = 0; i < result->shapes.count; i++) {
        const struct shape_result *shape = &result->shapes.items[i];
        void **slot = table_slot(arena, &ranking->by_shape, span_of(&shape->shape, sizeof shape->shape));

        if (!*slot) {
            *slot = arena_copy(arena, span_of(&(struct order){.shape = shape->shape}, sizeof(struct order)));
            LIST_PUSH(arena, ranking->shapes, *slot);
        }
        place(arena, *slot, result, &shape->estimate);
    }
}

static int compare_ratios(const void *left, const void *right)
{
    const struct placing *a = left, *b = right;

    return a->ratio != b->ratio ? (a->ratio > b->ratio) - (a->ratio < b->ratio)
                                : strcmp(a->result->file, b->result->file);
}

static void sort(struct order *order)
{
    if (order->count)
        qsort(order->items, order->count, sizeof *order->items, compare_ratios);
}

static void finish(struct arena *arena, struct ranking *ranking)
{
    sort(&ranking->overall);
    for (size_t i = 0; i < ranking->shapes.count; i++)
        sort(ranking->shapes.items[i]);
    for (size_t i = 0; i < ranking->overall.count; i++)
        LIST_PUSH(arena, ranking->results, ranking->overall.items[i].result);
    for (size_t i = 0; i < ranking->unplaced.count; i++)
        LIST_PUSH(arena, ranking->results, ranking->unplaced.items[i]);
}

ranking_list rank_candidates(struct arena *arena, result_list comparisons)
{
    ranking_list rankings = {0};
    struct table by_body = {0};

    for (size_t i = 0; i < comparisons.count; i++) {
        const struct kernel_result *result = &comparisons.items[i];
        void **slot = table_slot(arena, &by_body, span_of_text(result_body(arena, result)));

        if (!*slot)
            LIST_PUSH(arena, rankings, *slot = ARENA_NEW(arena, struct ranking, 1));
        enter(arena, *slot, result);
    }
    for (size_t i = 0; i < rankings.count; i++)
        finish(arena, rankings.items[i]);
    return rankings;
}

text_list ranking_functions(struct arena *arena, const ranking_list *rankings)
{
    text_list functions = {0};

    for (size_t i = 0; i < rankings->count; i++)
        LIST_PUSH(arena, functions, rankings->items[i]->results.items[0]->function);
    return functions;
}

const struct order *ranking_order_for(const struct ranking *ranking, const struct launch_shape *shape)
{
    return table_get(&ranking->by_shape, span_of(shape, sizeof *shape));
}

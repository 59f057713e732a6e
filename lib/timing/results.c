#include "timing/results.h"

#include <stdlib.h>

static struct shape_result sum_of(struct arena *arena, const struct shape_result *shapes, size_t count)
{
    struct weighted_quantiles *parts = ARENA_NEW(arena, struct weighted_quantiles, count);
    struct shape_result sum = {0};

    for (size_t i = 0; i < count; i++)
        estimate_add(&sum.estimate, &shapes[i].estimate);
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        for (size_t i = 0; i < count; i++)
            parts[i] = (struct weighted_quantiles){&shapes[i].quantiles[side], shapes[i].estimate.launches};
        sum.quantiles[side] = quantiles_merge(arena, parts, count);
    }
    return sum;
}

static int compare_shapes(const void *left, const void *right)
{
    const struct shape_result *a = left, *b = right;

    return memcmp(&a->shape, &b->shape, sizeof a->shape);
}

static int compare_launches(const void *left, const void *right)
{
    const uint64_t a = ((const struct shape_result *)left)->estimate.launches,
                   b = ((const struct shape_result *)right)->estimate.launches;

    return a == b ? compare_shapes(left, right) : a < b ? 1 : -1;
}

void shapes_merge_equal(struct arena *arena, shape_list *shapes)
{
    struct shape_result *items = shapes->items;
    size_t kept = 0;

    if (!shapes->count)
        return;
    qsort(items, shapes->count, sizeof *items, compare_shapes);
    for (size_t first = 0, end; first < shapes->count; first = end) {
        const struct launch_shape shape = items[first].shape;

        for (end = first + 1; end < shapes->count && compare_shapes(&items[first], &items[end]) == 0;)
            end++;
        items[kept] = end - first == 1 ? items[first] : sum_of(arena, &items[first], end - first);
        items[kept++].shape = shape;
    }
    shapes->count = kept;
    qsort(items, kept, sizeof *items, compare_launches);
}

struct estimate result_estimate(const struct kernel_result *result)
{
    struct estimate sum = {0};

    for (size_t i = 0; i < result->shapes.count; i++)
        estimate_add(&sum, &result->shapes.items[i].estimate);
    return sum;
}

struct shape_result result_overall(struct arena *arena, const struct kernel_result *result)
{
    return sum_of(arena, result->shapes.items, result->shapes.count);
}

static int compare_times(const void *left, const void *right)
{
    const double a = result_estimate(left).totals.a, b = result_estimate(right).totals.a;

    return (a < b) - (a > b);
}

void results_sort_by_time(result_list *results)
{
    if (results->count)
        qsort(results->items, results->count, sizeof *results->items, compare_times);
}

static void add_if_known(struct json object, const char *key, bool known, double value)
{
    if (known)
        json_add_number(object, key, value);
    else
        json_add_null(object, key);
}

static void add_comparison(struct json object, const struct shape_result *of)
{
    const struct judgement judgement = judge(&of->estimate);
    const double original = quantiles_median_us(&of->quantiles[ORIGINAL]),
                 replacement = quantiles_median_us(&of->quantiles[REPLACEMENT]);

    add_if_known(object, "ratio", judgement.ratio > 0, judgement.ratio);
    if (judgement.has_interval) {
        const struct json interval = json_add_array(object, "interval");

        json_add_number(interval, NULL, judgement.low);
        json_add_number(interval, NULL, judgement.high);
    } else {
        json_add_null(object, "interval");
    }
    json_add_text(object, "verdict", ab_verdict_names[judgement.verdict]);
    if (judgement.verdict == AB_INCONCLUSIVE)
        json_add_integer(object, "launches_needed", judgement.launches_needed);
    json_add_number(object, "launch_share", judgement.launch_share);
    json_add_number(object, "time_share", judgement.time_share);
    add_if_known(object, "original_median_us", original > 0, original);
    add_if_known(object, "replacement_median_us", replacement > 0, replacement);
}

static void add_figures(struct json object, const struct shape_result *of, bool compares)
{
    json_add_integer(object, "launches", of->estimate.launches);
    json_add_integer(object, "timed", of->estimate.timed);
    json_add_integer(object, "unknown", of->estimate.unknown);
    if (compares)
        add_comparison(object, of);
    else
        add_if_known(object, "total_us", of->estimate.timed, of->estimate.totals.a);
}

/* All that a reader needs to merge it with others. */
static void add_evidence(struct json object, const struct shape_result *of)
{
    const struct sums *s = &of->estimate.totals;
    const double sums[] = {s->a, s->b, s->aa, s->ab, s->bb};
    const struct json array = json_add_array(object, "sums"), quantiles = json_add_array(object, "quantiles_ns");

    json_add_number(object, "timed_us", of->estimate.timed_us);
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        json_add_number(array, NULL, sums[i]);
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        const struct json arm = json_add_array(quantiles, NULL);

        for (size_t i = 0; i < QUANTILES; i++)
            json_add_integer(arm, NULL, of->quantiles[side].ns[i]);
    }
}

static void add_shape(struct json object, const struct shape_result *of, bool compares)
{
    const struct json grid = json_add_array(object, "grid"), block = json_add_array(object, "block");

    for (size_t i = 0; i < COUNT_OF(of->shape.grid); i++) {
        json_add_integer(grid, NULL, of->shape.grid[i]);
        json_add_integer(block, NULL, of->shape.block[i]);
    }
    json_add_integer(object, "dynamic_shared", of->shape.dynamic_shared);
    add_figures(object, of, compares);
    if (compares)
        add_evidence(object, of);
}

void result_to_json(struct json object, const struct kernel_result *result)
{
    const struct shape_result overall = result_overall(object.arena, result);

    json_add_text(object, "function", result->function);
    json_add_text(object, "code", result->code);
    add_figures(object, &overall, result->file);
    if (result->file) {
        json_add_text(object, "file", result->file);
        json_add_text(object, "file_hash", result->file_hash);
        json_add_integer(object, "began_us", result->began_us);
        json_add_boolean(object, "control", result->control);
        json_add_boolean(object, "programmatic_launch", result->overlaps);
        json_add_boolean(object, "short", estimate_is_short(&overall.estimate));
        json_add_boolean(object, "trimmed", overall.estimate.trimmed);
    } else {
        json_add_text(object, "library", result->library);
        json_add_text(object, "dump", result->dump);
    }
    json_add_boolean(object, "in_graph", result->in_graph);
    json_add_boolean(object, "provisional", result->provisional);

    const struct json shapes = json_add_array(object, "shapes");
    for (size_t i = 0; i < result->shapes.count; i++)
        add_shape(json_add_object(shapes, NULL), &result->shapes.items[i], result->file);
}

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

const char *result_body(struct arena *arena, const struct kernel_result *result)
{
    return arena_printf(arena, "%s\n%s\n%s", result->function, result->code ? result->code : "",
                        result->reach ? result->reach : "");
}

void result_set_candidates(struct kernel_result *result, uint32_t candidates)
{
    result->graph.candidates = candidates;
    for (size_t i = 0; i < result->shapes.count; i++)
        result->shapes.items[i].estimate.candidates = candidates;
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

bool result_graph_gain(const struct kernel_result *result, struct graph_gain *gain)
{
    const double of_kernel = result_estimate(result).totals.a, of_graph = result->graph.totals.a;
    const struct judgement judgement = judge_whole(&result->graph, of_kernel < of_graph ? of_kernel / of_graph : 1);

    if (!(judgement.ratio > 0))
        return false;

    const double us = result->graph.totals.a / (double)(result->graph.launches - result->graph.unknown);
    *gain = (struct graph_gain){us, us * (1 - judgement.ratio), us * (1 - judgement.high), us * (1 - judgement.low),
                                judgement.has_interval};
    return true;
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

static void add_numbers(struct json object, const char *key, const double *numbers, size_t count)
{
    const struct json array = json_add_array(object, key);

    for (size_t i = 0; i < count; i++)
        json_add_number(array, NULL, numbers[i]);
}

static void add_interval(struct json object, const char *key, bool known, double low, double high)
{
    if (known)
        add_numbers(object, key, (double[]){low, high}, 2);
    else
        json_add_null(object, key);
}

void judgement_to_json(struct json object, const struct judgement *judgement)
{
    add_if_known(object, "ratio", judgement->ratio > 0, judgement->ratio);
    add_interval(object, "interval", judgement->has_interval, judgement->low, judgement->high);
}

static void add_comparison(struct json object, const struct shape_result *of)
{
    const struct judgement judgement = judge(&of->estimate);
    const double original = quantiles_median_us(&of->quantiles[ORIGINAL]),
                 replacement = quantiles_median_us(&of->quantiles[REPLACEMENT]);

    judgement_to_json(object, &judgement);
    json_add_text(object, "verdict", ab_verdict_names[judgement.verdict]);
    if (judgement.verdict == AB_INCONCLUSIVE)
        json_add_integer(object, "launches_needed", judgement.launches_needed);
    json_add_number(object, "launch_share", judgement.launch_share);
    json_add_number(object, "time_share", judgement.time_share);
    add_if_known(object, "original_median_us", original > 0, original);
    add_if_known(object, "replacement_median_us", replacement > 0, replacement);
}

static void add_counts(struct json object, const struct estimate *estimate)
{
    json_add_integer(object, "launches", estimate->launches);
    json_add_integer(object, "timed", estimate->timed);
    json_add_integer(object, "unknown", estimate->unknown);
}

static void add_figures(struct json object, const struct shape_result *of, bool compares)
{
    add_counts(object, &of->estimate);
    if (compares)
        add_comparison(object, of);
    else
        add_if_known(object, "total_us", of->estimate.timed, of->estimate.totals.a);
}

/* All that a reader needs to merge it with others. */
static void add_evidence(struct json object, const struct estimate *estimate)
{
    const struct sums *s = &estimate->totals, *apart = &estimate->sketch.apart;
    const double sums[] = {s->a, s->b, s->aa, s->ab, s->bb}, sums_apart[] = {apart->aa, apart->ab, apart->bb};
    const struct json sketch = json_add_object(object, "sketch");

    json_add_integer(object, "samples", estimate->samples);
    json_add_number(object, "timed_us", estimate->timed_us);
    add_numbers(object, "sums", sums, COUNT_OF(sums));
    add_numbers(sketch, "a", estimate->sketch.a, SKETCH_CELLS);
    add_numbers(sketch, "b", estimate->sketch.b, SKETCH_CELLS);
    add_numbers(sketch, "apart", sums_apart, COUNT_OF(sums_apart));
}

static void add_graph(struct json parent, const struct kernel_result *result)
{
    const struct json object = json_add_object(parent, "graph");
    struct graph_gain gain = {0};
    const bool known = result_graph_gain(result, &gain);

    add_counts(object, &result->graph);
    add_if_known(object, "original_us", known, gain.original_us);
    add_if_known(object, "gain_us", known, gain.gain_us);
    add_interval(object, "interval_us", gain.has_interval, gain.low_us, gain.high_us);
    add_evidence(object, &result->graph);
}

static void add_quantiles(struct json object, const struct shape_result *of)
{
    const struct json quantiles = json_add_array(object, "quantiles_ns");

    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        const struct json arm = json_add_array(quantiles, NULL);

        for (size_t i = 0; i < QUANTILES; i++)
            json_add_integer(arm, NULL, of->quantiles[side].ns[i]);
    }
}

void dimensions_to_json(struct json object, const char *key, const uint32_t dimensions[3])
{
    const struct json array = json_add_array(object, key);

    for (size_t i = 0; i < 3; i++)
        json_add_integer(array, NULL, dimensions[i]);
}

void shape_to_json(struct json object, const struct launch_shape *shape)
{
    dimensions_to_json(object, "grid", shape->grid);
    dimensions_to_json(object, "block", shape->block);
    json_add_integer(object, "dynamic_shared", shape->dynamic_shared);
}

struct launch_shape shape_from_json(json_object *object)
{
    struct launch_shape shape = {.dynamic_shared = (uint32_t)json_get_integer(object, "dynamic_shared")};

    for (size_t i = 0; i < COUNT_OF(shape.grid); i++) {
        shape.grid[i] = (uint32_t)json_item_integer(json_get(object, "grid"), i);
        shape.block[i] = (uint32_t)json_item_integer(json_get(object, "block"), i);
    }
    return shape;
}

static void add_shape(struct json object, const struct shape_result *of, bool compares)
{
    shape_to_json(object, &of->shape);
    add_figures(object, of, compares);
    if (!compares)
        return;
    add_evidence(object, &of->estimate);
    add_quantiles(object, of);
}

static void add_comparison_facts(struct json object, const struct kernel_result *result, const struct estimate *overall)
{
    json_add_text(object, "file", result->file);
    json_add_text(object, "file_hash", result->file_hash);
    json_add_integer(object, "began_us", result->began_us);
    json_add_boolean(object, "control", result->control);
    json_add_boolean(object, "programmatic_launch", result->overlaps);
    json_add_boolean(object, "short", estimate_is_short(overall));
    json_add_integer(object, "candidates", max32(overall->candidates, 1));
    json_add_boolean(object, "stopped", result->stopped);
    if (result->graph.launches)
        add_graph(object, result);
    json_add_boolean(object, "trimmed", overall->trimmed);
}

static void add_profile_facts(struct json object, const struct kernel_result *result)
{
    json_add_text(object, "library", result->library);
    json_add_text(object, "dump", result->dump);
    json_add_boolean(object, "shares_code", result->shares_code);
}

void result_to_json(struct json object, const struct kernel_result *result)
{
    const struct shape_result overall = result_overall(object.arena, result);
    const bool compares = result->file != NULL;

    json_add_text(object, "function", result->function);
    json_add_text(object, "code", result->code);
    json_add_text(object, "reach", result->reach);
    add_figures(object, &overall, compares);
    if (compares)
        add_comparison_facts(object, result, &overall.estimate);
    else
        add_profile_facts(object, result);
    json_add_boolean(object, "in_graph", result->in_graph);
    json_add_boolean(object, "provisional", result->provisional);

    const struct json shapes = json_add_array(object, "shapes");
    for (size_t i = 0; i < result->shapes.count; i++)
        add_shape(json_add_object(shapes, NULL), &result->shapes.items[i], compares);
}

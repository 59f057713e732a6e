#include "report/result_reader.h"

#include "report/event_fields.h"
#include "report/histogram.h"

#include <math.h>

#define FEWEST_TRIMMED_PAIRS 8u

static json_object *item(json_object *array, size_t index)
{
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

static double number_at(json_object *object, const char *key, size_t index)
{
    return json_object_get_double(item(json_get(object, key), index));
}

static struct estimate read_estimate(json_object *object)
{
    json_object *sketch = json_get(object, "sketch");
    struct estimate estimate = {
        .launches = json_get_integer(object, "launches"),
        .timed = json_get_integer(object, "timed"),
        .unknown = json_get_integer(object, "unknown"),
        .samples = json_get_integer(object, "samples"),
        .timed_us = json_get_number(object, "timed_us"),
        .totals = {number_at(object, "sums", 0), number_at(object, "sums", 1), number_at(object, "sums", 2),
                   number_at(object, "sums", 3), number_at(object, "sums", 4)},
        .sketch.apart = {0, 0, number_at(sketch, "apart", 0), number_at(sketch, "apart", 1),
                         number_at(sketch, "apart", 2)},
    };

    for (size_t i = 0; sketch && i < SKETCH_CELLS; i++) {
        estimate.sketch.a[i] = number_at(sketch, "a", i);
        estimate.sketch.b[i] = number_at(sketch, "b", i);
    }
    return estimate;
}

static void read_quantiles(json_object *object, struct shape_result *shape)
{
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        json_object *arm = item(json_get(object, "quantiles_ns"), side);
        uint64_t *ns = shape->quantiles[side].ns;

        /* They must rise, whatever the file says. */
        for (size_t i = 0; i < QUANTILES; i++)
            ns[i] = max64(json_item_integer(arm, i), i ? ns[i - 1] : 0);
    }
}

/* Earlier releases gave a trimmed mean of log ratios. These sums have the same ratio and the same standard error. */
static void read_trimmed_comparison(json_object *object, struct shape_result *shape)
{
    const struct histogram histogram = histogram_from_json(json_get(object, "histogram"));
    const uint64_t pairs = json_get_integer(object, "pairs");
    struct estimate *estimate = &shape->estimate;
    struct sums *totals = &estimate->totals;

    estimate->trimmed = true;
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++)
        shape->quantiles[side] = histogram_quantiles(&histogram, side);
    if (pairs < FEWEST_TRIMMED_PAIRS || !estimate->launches) {
        estimate->unknown = estimate->launches;
        return;
    }
    estimate->timed = estimate->samples = min64(2 * pairs, estimate->launches);
    totals->a = json_get_number(object, "original_us") * (double)estimate->launches;
    totals->b = totals->a * exp(json_get_number(object, "log_ratio"));
    totals->bb = pow(totals->b * json_get_number(object, "standard_error"), 2);
    estimate->timed_us = (totals->a + totals->b) / 2 * (double)estimate->timed / (double)estimate->launches;
}

/* Earlier releases tried to time every launch, and wrote 0 where they could not. */
static void read_profile(json_object *object, struct estimate *estimate)
{
    estimate->totals.a = json_get_number(object, "total_us");
    if (json_get(object, "timed"))
        return;
    if (estimate->totals.a > 0)
        estimate->timed = estimate->launches;
    else
        estimate->unknown = estimate->launches;
}

static struct shape_result read_shape(json_object *object, bool compares)
{
    struct shape_result shape = {shape_from_json(object), .estimate = read_estimate(object)};

    if (!compares)
        read_profile(object, &shape.estimate);
    else if (json_get(object, "sums"))
        read_quantiles(object, &shape);
    else
        read_trimmed_comparison(object, &shape);
    return shape;
}

bool result_from_event(struct arena *arena, json_object *event, bool compares, struct kernel_result *result)
{
    json_object *shapes = json_get(event, "shapes");

    *result = (struct kernel_result){
        .function = json_get_text(event, "function"),
        .code = json_get_text(event, "code"),
        .reach = json_get_text(event, "reach"),
        .library = json_get_text(event, "library"),
        .dump = json_get_text(event, "dump"),
        .file = compares ? field_text_or(arena, event, "file", "") : NULL,
        .file_hash = compares ? field_text_or(arena, event, "file_hash", "") : NULL,
        .began_us = json_get(event, "began_us") ? json_get_integer(event, "began_us")
                                                : 1000 * json_get_integer(event, "time_ms"),
        .control = json_object_get_boolean(json_get(event, "control")),
        .overlaps = json_object_get_boolean(json_get(event, "programmatic_launch")),
        .shares_code = json_object_get_boolean(json_get(event, "shares_code")),
        .in_graph = json_object_get_boolean(json_get(event, "in_graph")),
        .stopped = json_object_get_boolean(json_get(event, "stopped")),
        .graph = read_estimate(json_get(event, "graph")),
        .provisional = json_object_get_boolean(json_get(event, "provisional")),
    };
    for (size_t i = 0; i < json_length(shapes); i++)
        LIST_PUSH(arena, result->shapes, read_shape(item(shapes, i), compares));
    result_set_candidates(result, (uint32_t)min64(json_get_integer(event, "candidates"), UINT32_MAX));
    return result->function;
}

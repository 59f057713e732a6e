#include "timing/results.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

#define SHAPES_IN_A_LINE 3

static int compare_floats(const void *left, const void *right)
{
    const float a = *(const float *)left, b = *(const float *)right;

    return (a > b) - (a < b);
}

static size_t bin_of(const struct histogram *histogram, double us)
{
    const double position = natural_log(us / histogram->low_us) / natural_log(histogram->high_us / histogram->low_us);

    return !(position > 0) ? 0 : position >= 1 ? HISTOGRAM_BINS - 1 : (size_t)(position * HISTOGRAM_BINS);
}

struct histogram histogram_of(struct arena *arena, const struct timed_pair *pairs, size_t count)
{
    float *times = arena_copy(arena, span_of(pairs, count * sizeof *pairs));
    const size_t outliers = 2 * count / 25;
    struct histogram histogram = {0};

    if (count == 0)
        return histogram;
    qsort(times, 2 * count, sizeof *times, compare_floats);
    histogram.low_us = times[outliers] * 0.98;
    histogram.high_us = times[2 * count - 1 - outliers] * 1.02;
    for (size_t i = 0; i < count; i++) {
        histogram.original[bin_of(&histogram, pairs[i].original)]++;
        histogram.replacement[bin_of(&histogram, pairs[i].replacement)]++;
    }
    return histogram;
}

struct judgement result_judge(struct arena *arena, const struct kernel_result *result)
{
    LIST(struct estimate) estimates = {0};

    for (size_t i = 0; i < result->shapes.count; i++)
        LIST_PUSH(arena, estimates, result->shapes.items[i].estimate);
    return judge_estimates(estimates.items, estimates.count);
}

static struct estimate merge_estimates(const struct estimate *a, const struct estimate *b, uint64_t launches)
{
    const uint64_t pairs = a->pairs + b->pairs;
    const double share = pairs ? (double)b->pairs / (double)pairs : 0;
    const double error_a = (1 - share) * a->standard_error, error_b = share * b->standard_error;
    const double original_us = a->original_us + share * (b->original_us - a->original_us);

    return (struct estimate){.pairs = pairs,
                             .log_ratio = a->log_ratio + share * (b->log_ratio - a->log_ratio),
                             .standard_error = __builtin_sqrt(error_a * error_a + error_b * error_b),
                             .freedom = a->freedom + b->freedom,
                             .original_us = original_us,
                             .weight = original_us * (double)launches};
}

static bool has_range(const struct histogram *histogram)
{
    return histogram->low_us > 0 && histogram->high_us > histogram->low_us;
}

static void merge_histograms(struct histogram *into, const struct histogram *other)
{
    if (!has_range(into)) {
        *into = *other;
        return;
    }
    for (size_t bin = 0; has_range(other) && bin < HISTOGRAM_BINS; bin++) {
        const double middle = other->low_us * exponential(natural_log(other->high_us / other->low_us) *
                                                          ((double)bin + 0.5) / HISTOGRAM_BINS);

        into->original[bin_of(into, middle)] += other->original[bin];
        into->replacement[bin_of(into, middle)] += other->replacement[bin];
    }
}

void result_merge(struct arena *arena, struct kernel_result *into, const struct kernel_result *other)
{
    into->overlaps |= other->overlaps;
    into->in_graph |= other->in_graph;
    into->provisional |= other->provisional;
    for (size_t i = 0; i < other->shapes.count; i++) {
        const struct shape_result *added = &other->shapes.items[i];
        size_t same = 0;

        while (same < into->shapes.count &&
               memcmp(&into->shapes.items[same].shape, &added->shape, sizeof added->shape) != 0)
            same++;
        if (same == into->shapes.count) {
            LIST_PUSH(arena, into->shapes, *added);
            continue;
        }

        struct shape_result *sum = &into->shapes.items[same];
        sum->launches += added->launches;
        sum->total_us += added->total_us;
        sum->estimate = merge_estimates(&sum->estimate, &added->estimate, sum->launches);
        merge_histograms(&sum->histogram, &added->histogram);
    }
}

uint64_t result_launches(const struct kernel_result *result)
{
    uint64_t launches = 0;

    for (size_t i = 0; i < result->shapes.count; i++)
        launches += result->shapes.items[i].launches;
    return launches;
}

double result_total_us(const struct kernel_result *result)
{
    double total = 0;

    for (size_t i = 0; i < result->shapes.count; i++)
        total += result->shapes.items[i].total_us;
    return total;
}

static void add_counts(struct json object, const char *key, const uint32_t *counts, size_t count)
{
    const struct json array = json_add_array(object, key);

    for (size_t i = 0; i < count; i++)
        json_add_integer(array, NULL, counts[i]);
}

static void add_judgement(struct json object, struct judgement judgement)
{
    if (judgement.ratio > 0)
        json_add_number(object, "ratio", judgement.ratio);
    else
        json_add_null(object, "ratio");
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
}

static void add_shape(struct json object, const struct shape_result *shape, bool ab)
{
    const struct estimate *estimate = &shape->estimate;

    add_counts(object, "grid", shape->shape.grid, 3);
    add_counts(object, "block", shape->shape.block, 3);
    json_add_integer(object, "dynamic_shared", shape->shape.dynamic_shared);
    json_add_integer(object, "launches", shape->launches);
    if (!ab) {
        json_add_number(object, "total_us", shape->total_us);
        return;
    }
    add_judgement(object, judge_estimates(estimate, 1));
    json_add_integer(object, "pairs", estimate->pairs);
    json_add_number(object, "original_us", estimate->original_us);
    json_add_number(object, "log_ratio", estimate->log_ratio);
    json_add_number(object, "standard_error", estimate->standard_error);
    json_add_number(object, "freedom", estimate->freedom);

    const struct json histogram = json_add_object(object, "histogram");
    json_add_number(histogram, "low_us", shape->histogram.low_us);
    json_add_number(histogram, "high_us", shape->histogram.high_us);
    add_counts(histogram, "original", shape->histogram.original, HISTOGRAM_BINS);
    add_counts(histogram, "replacement", shape->histogram.replacement, HISTOGRAM_BINS);
}

void result_to_json(struct json object, const struct kernel_result *result, bool ab)
{
    json_add_text(object, "function", result->function);
    json_add_text(object, "code", result->code);
    json_add_integer(object, "launches", result_launches(result));
    if (ab) {
        json_add_text(object, "file", result->file);
        json_add_text(object, "file_hash", result->file_hash);
        add_judgement(object, result_judge(object.arena, result));
        json_add_boolean(object, "control", result->control);
        json_add_boolean(object, "programmatic_launch", result->overlaps);
    } else {
        json_add_number(object, "total_us", result_total_us(result));
        json_add_text(object, "library", result->library);
        json_add_text(object, "dump", result->dump);
    }
    json_add_boolean(object, "in_graph", result->in_graph);
    json_add_boolean(object, "provisional", result->provisional);

    const struct json shapes = json_add_array(object, "shapes");
    for (size_t i = 0; i < result->shapes.count; i++)
        add_shape(json_add_object(shapes, NULL), &result->shapes.items[i], ab);
}

static void read_counts(json_object *object, const char *key, uint32_t *counts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        counts[i] = (uint32_t)json_item_integer(json_get(object, key), i);
}

static struct shape_result read_shape(json_object *object)
{
    json_object *histogram = json_get(object, "histogram");
    struct shape_result shape = {
        .shape.dynamic_shared = (uint32_t)json_get_integer(object, "dynamic_shared"),
        .launches = json_get_integer(object, "launches"),
        .total_us = json_get_number(object, "total_us"),
        .estimate = {.pairs = json_get_integer(object, "pairs"),
                     .log_ratio = json_get_number(object, "log_ratio"),
                     .standard_error = json_get_number(object, "standard_error"),
                     .freedom = json_get_number(object, "freedom"),
                     .original_us = json_get_number(object, "original_us")},
        .histogram = {.low_us = json_get_number(histogram, "low_us"), .high_us = json_get_number(histogram, "high_us")},
    };

    shape.estimate.weight = shape.estimate.original_us * (double)shape.launches;
    read_counts(object, "grid", shape.shape.grid, 3);
    read_counts(object, "block", shape.shape.block, 3);
    read_counts(histogram, "original", shape.histogram.original, HISTOGRAM_BINS);
    read_counts(histogram, "replacement", shape.histogram.replacement, HISTOGRAM_BINS);
    return shape;
}

bool result_from_json(struct arena *arena, json_object *object, struct kernel_result *result)
{
    json_object *shapes = json_get(object, "shapes");

    *result = (struct kernel_result){
        .function = json_get_text(object, "function"),
        .code = json_get_text(object, "code"),
        .library = json_get_text(object, "library"),
        .dump = json_get_text(object, "dump"),
        .file = json_get_text(object, "file"),
        .file_hash = json_get_text(object, "file_hash"),
        .control = json_object_get_boolean(json_get(object, "control")),
        .overlaps = json_object_get_boolean(json_get(object, "programmatic_launch")),
        .in_graph = json_object_get_boolean(json_get(object, "in_graph")),
        .provisional = json_object_get_boolean(json_get(object, "provisional")),
    };
    for (size_t i = 0; i < json_length(shapes); i++)
        LIST_PUSH(arena, result->shapes, read_shape(json_object_array_get_idx(shapes, i)));
    return result->function;
}

const char *shape_text(struct arena *arena, const struct launch_shape *shape)
{
    if (!shape->grid[0])
        return "other shapes";
    return arena_printf(arena, "grid %ux%ux%u block %ux%ux%u dynamic shared %u", shape->grid[0], shape->grid[1],
                        shape->grid[2], shape->block[0], shape->block[1], shape->block[2], shape->dynamic_shared);
}

const char *judgement_text(struct arena *arena, const struct judgement *judgement)
{
    struct buffer text = {0};

    buffer_printf(arena, &text, "%s", ab_verdict_names[judgement->verdict]);
    if (judgement->has_interval)
        buffer_printf(arena, &text, ": ratio %.3f (95%% interval %.3f to %.3f)", judgement->ratio, judgement->low,
                      judgement->high);
    if (judgement->verdict == AB_INCONCLUSIVE)
        buffer_printf(arena, &text, "; about %" PRIu64 " more launches are needed", judgement->launches_needed);
    return buffer_text(arena, &text);
}

text_list result_caveats(struct arena *arena, const struct kernel_result *result)
{
    text_list caveats = {0};

    if (result->provisional)
        LIST_PUSH(arena, caveats, "provisional: the program is still running, or was killed");
    if (result->control)
        LIST_PUSH(arena, caveats, "A/A control: the kernel is timed against itself, which shows the noise");
    if (result->overlaps)
        LIST_PUSH(arena, caveats, "it uses programmatic dependent launch, whose overlap the timing removes");
    if (result->in_graph)
        LIST_PUSH(arena, caveats, "it also runs inside CUDA graphs, where it is neither swapped nor timed");
    return caveats;
}

static int compare_times(const void *left, const void *right)
{
    const double a = result_total_us(left), b = result_total_us(right);

    return (a < b) - (a > b);
}

void results_sort_by_time(result_list *results)
{
    if (results->count)
        qsort(results->items, results->count, sizeof *results->items, compare_times);
}

const char *result_profile_line(struct arena *arena, const struct kernel_result *result, const char *name,
                                double all_us)
{
    const double us = result_total_us(result);
    struct buffer line = {0};

    buffer_printf(arena, &line, "%5.1f%% %10.3f ms %8" PRIu64 " launches  %s (", all_us > 0 ? 100 * us / all_us : 0,
                  us / 1000, result_launches(result), name);
    for (size_t i = 0; i < result->shapes.count && i < SHAPES_IN_A_LINE; i++)
        buffer_printf(arena, &line, "%s; ", shape_text(arena, &result->shapes.items[i].shape));
    if (result->shapes.count > SHAPES_IN_A_LINE)
        buffer_printf(arena, &line, "%zu more shapes; ", result->shapes.count - SHAPES_IN_A_LINE);
    if (result->in_graph)
        buffer_printf(arena, &line, "not timed inside CUDA graphs; ");
    buffer_printf(arena, &line, "code %s", result->code ? result->code : "unknown");
    if (result->library)
        buffer_printf(arena, &line, "; from %s", result->library);
    if (result->dump)
        buffer_printf(arena, &line, "; dump %s", result->dump);
    return arena_printf(arena, "%s)", buffer_text(arena, &line));
}

#include "report/timing_tables.h"

#include "base/buffer.h"
#include "base/output.h"
#include "report/histogram.h"
#include "report/wrap.h"
#include "timing/wording.h"

#include <inttypes.h>

#define NOTE_MARGIN "    "
#define AXIS_INDENT 16 /* an arm's name, and the margin before it */
#define ROW_FORMAT "%-12s %6s %16s %9s  %s"

static size_t bin_of(const struct histogram *histogram, double us)
{
    return min64((size_t)(histogram_place_of(histogram, us) * HISTOGRAM_BINS), HISTOGRAM_BINS - 1);
}

/* The bin of each arm's median is marked with the arm's initial. */
static const char *axis_mark(size_t bin, size_t original, size_t replacement)
{
    if (bin == original)
        return bin == replacement ? "=" : "o";
    if (bin == replacement)
        return "r";
    return bin == HISTOGRAM_BINS / 2 ? "┬" : "─";
}

static void print_axis(struct arena *arena, const struct histogram *histogram, const double medians_us[ARM_SIDES])
{
    const size_t original = bin_of(histogram, medians_us[ORIGINAL]),
                 replacement = bin_of(histogram, medians_us[REPLACEMENT]);
    const char *middle = histogram_time_text(arena, histogram_time_at(histogram, HISTOGRAM_BINS / 2.0));
    const int before_middle = HISTOGRAM_BINS / 2 + 1 - (int)strlen(middle) / 2;
    struct buffer axis = {0};

    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        buffer_printf(arena, &axis, "%s", axis_mark(bin, original, replacement));
    print_line("%*s└%s┘", AXIS_INDENT, "", buffer_text(arena, &axis));
    print_line("%*s%-*s%s%*s  time of a launch, log scale", AXIS_INDENT, "", before_middle,
               histogram_time_text(arena, histogram->low_us), middle,
               HISTOGRAM_BINS + 2 - before_middle - (int)strlen(middle),
               histogram_time_text(arena, histogram->high_us));
}

static void print_histogram(struct arena *arena, const struct shape_result *shape)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const struct histogram histogram = histogram_of(shape);
    const uint64_t tallest = histogram_tallest(&histogram);
    double medians_us[ARM_SIDES];

    if (!(histogram.low_us > 0))
        return;
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        const uint32_t *counts = histogram.counts[side];
        struct buffer text = {0};

        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
            buffer_printf(arena, &text, "%s", bars[(counts[bin] * (COUNT_OF(bars) - 1) + tallest - 1) / tallest]);
        medians_us[side] = quantiles_median_us(&shape->quantiles[side]);
        print_line("%*s │%s│  median %s (%c)", AXIS_INDENT - 1, arm_names[side], buffer_text(arena, &text),
                   histogram_time_text(arena, medians_us[side]), arm_names[side][0]);
    }
    print_axis(arena, &histogram, medians_us);
}

static void print_note(struct arena *arena, const char *text, size_t width)
{
    print_wrapped(arena, PLAIN, NOTE_MARGIN, text, strlen(NOTE_MARGIN), width);
}

static void print_row(struct arena *arena, const struct estimate *estimate, const char *margin, const char *subject,
                      size_t width)
{
    static const enum colour colours[] = {
        [AB_INCONCLUSIVE] = YELLOW, [AB_SAME] = PLAIN, [AB_FASTER] = GREEN, [AB_SLOWER] = RED};
    const struct judgement judgement = judge(estimate);
    const char *lead =
        arena_printf(arena, ROW_FORMAT, ab_verdict_names[judgement.verdict],
                     judgement.has_interval ? arena_printf(arena, "%.3f", judgement.ratio) : "-",
                     judgement.has_interval ? arena_printf(arena, "%.3f to %.3f", judgement.low, judgement.high) : "-",
                     arena_printf(arena, "%" PRIu64, estimate->launches), margin);

    print_wrapped(arena, colours[judgement.verdict], lead, subject, strlen(lead), width);
}

text_list comparison_notes(struct arena *arena, const struct kernel_result *result)
{
    const struct shape_result overall = result_overall(arena, result);
    const struct judgement judgement = judge(&overall.estimate);
    const char *in_graph = graph_gain_text(arena, result);
    const text_list caveats = result_caveats(arena, result);
    text_list notes = {0};

    LIST_PUSH(arena, notes, evidence_text(arena, &overall));
    if (in_graph)
        LIST_PUSH(arena, notes, in_graph);
    if (judgement.verdict == AB_INCONCLUSIVE)
        LIST_PUSH(arena, notes,
                  arena_printf(arena, "about %" PRIu64 " more launches are needed", judgement.launches_needed));
    for (size_t i = 0; i < caveats.count; i++)
        LIST_PUSH(arena, notes, caveats.items[i]);
    return notes;
}

static void print_comparison(struct arena *arena, const struct kernel_result *result, size_t width)
{
    const struct estimate overall = result_estimate(result);
    const text_list notes = comparison_notes(arena, result);

    print_row(arena, &overall, "", result->file, width);
    for (size_t i = 0; i < notes.count; i++)
        print_note(arena, notes.items[i], width);
    for (size_t i = 0; i < result->shapes.count; i++) {
        const struct shape_result *shape = &result->shapes.items[i];

        print_row(arena, &shape->estimate, "  ", shape_text(arena, &shape->shape), width);
        print_histogram(arena, shape);
    }
}

static void print_order(struct arena *arena, const char *label, const struct order *order, size_t width)
{
    struct buffer line = {0};

    for (size_t i = 0; i < order->count; i++)
        buffer_printf(arena, &line, "%s%zu. %s %.3f", i ? ", " : "", i + 1, order->items[i].result->file,
                      order->items[i].ratio);
    if (order->count)
        print_note(arena, arena_printf(arena, "%s: %s", label, buffer_text(arena, &line)), width);
}

void print_ranking(struct arena *arena, const struct ranking *ranking, size_t width)
{
    print_line(ROW_FORMAT, "verdict", "ratio", "95% interval", "launches", "file, and its launch shapes");
    for (size_t i = 0; i < ranking->results.count; i++)
        print_comparison(arena, ranking->results.items[i], width);
    if (ranking->results.count == 1)
        return;
    print_line("%zu candidates, by their ratios:", ranking->results.count);
    print_order(arena, "overall", &ranking->overall, width);
    for (size_t i = 0; ranking->shapes.count > 1 && i < ranking->shapes.count; i++)
        print_order(arena, shape_text(arena, &ranking->shapes.items[i]->shape), ranking->shapes.items[i], width);
}

static void add_rank(struct json object, const struct order *order, const struct kernel_result *result)
{
    for (size_t i = 0; i < order->count; i++)
        if (order->items[i].result == result) {
            json_add_integer(object, "rank", i + 1);
            return;
        }
    json_add_null(object, "rank");
}

static void add_comparison(struct json object, const struct ranking *ranking, const struct kernel_result *result)
{
    result_to_json(object, result);
    add_rank(object, &ranking->overall, result);
    for (size_t i = 0; i < result->shapes.count; i++) {
        const struct json shape = {object.arena, json_object_array_get_idx(json_get(object.value, "shapes"), i)};
        const struct histogram histogram = histogram_of(&result->shapes.items[i]);

        histogram_to_json(json_add_object(shape, "histogram"), &histogram);
        add_rank(shape, ranking_order_for(ranking, &result->shapes.items[i].shape), result);
    }
}

void comparisons_to_json(struct json array, const ranking_list *rankings)
{
    for (size_t i = 0; i < rankings->count; i++)
        for (size_t j = 0; j < rankings->items[i]->results.count; j++)
            add_comparison(json_add_object(array, NULL), rankings->items[i], rankings->items[i]->results.items[j]);
}

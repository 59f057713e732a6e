#include "report/timing_tables.h"

#include "base/buffer.h"
#include "base/output.h"
#include "code/filter.h"
#include "report/histogram.h"
#include "timing/wording.h"

#include <inttypes.h>
#include <stdio.h>

void print_profile(struct arena *arena, const result_list *profile, const struct table_style *style)
{
    if (!profile->count)
        return;

    const text_list lines = profile_table(arena, profile, style);
    putchar('\n');
    print_line("Profile: %s", profile_summary(arena, profile));
    for (size_t i = 0; i < lines.count; i++)
        print_line("%s", lines.items[i]);
}

static void print_histogram(struct arena *arena, const struct histogram *histogram)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    uint64_t tallest = 1;

    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        tallest = max64(tallest, max32(histogram->counts[ORIGINAL][bin], histogram->counts[REPLACEMENT][bin]));
    for (enum arm_side side = ORIGINAL; histogram->low_us > 0 && side < ARM_SIDES; side++) {
        const uint32_t *counts = histogram->counts[side];
        struct buffer text = {0};

        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
            buffer_printf(arena, &text, "%s", bars[(counts[bin] * (COUNT_OF(bars) - 1) + tallest - 1) / tallest]);
        print_line("      %-11s %9.1f us |%s| %.1f us", side == ORIGINAL ? "original" : "replacement",
                   histogram->low_us, buffer_text(arena, &text), histogram->high_us);
    }
}

static struct judgement print_row(struct arena *arena, const struct estimate *estimate, const char *subject)
{
    static const enum colour colours[] = {
        [AB_INCONCLUSIVE] = YELLOW, [AB_SAME] = PLAIN, [AB_FASTER] = GREEN, [AB_SLOWER] = RED};
    const struct judgement judgement = judge(estimate);

    print_coloured(colours[judgement.verdict], "%-12s %6s %16s %9" PRIu64 "  %s", ab_verdict_names[judgement.verdict],
                   judgement.has_interval ? arena_printf(arena, "%.3f", judgement.ratio) : "-",
                   judgement.has_interval ? arena_printf(arena, "%.3f to %.3f", judgement.low, judgement.high) : "-",
                   estimate->launches, subject);
    return judgement;
}

static void print_comparison(struct arena *arena, const struct kernel_result *result)
{
    const struct shape_result overall = result_overall(arena, result);
    const char *in_graph = graph_gain_text(arena, result);
    const text_list caveats = result_caveats(arena, result);
    const struct judgement judgement =
        print_row(arena, &overall.estimate,
                  arena_printf(arena, "%s, from %s (code %s)", demangle(arena, result->function), result->file,
                               result->code ? result->code : "unknown"));

    print_line("    %s", evidence_text(arena, &overall));
    if (in_graph)
        print_line("    %s", in_graph);
    if (judgement.verdict == AB_INCONCLUSIVE)
        print_line("    about %" PRIu64 " more launches are needed", judgement.launches_needed);
    for (size_t i = 0; i < caveats.count; i++)
        print_line("    %s", caveats.items[i]);
    for (size_t i = 0; i < result->shapes.count; i++) {
        const struct shape_result *shape = &result->shapes.items[i];
        const struct histogram histogram = histogram_of(shape);

        print_row(arena, &shape->estimate, arena_printf(arena, "  %s", shape_text(arena, &shape->shape)));
        print_histogram(arena, &histogram);
    }
}

static void print_order(struct arena *arena, const char *label, const struct order *order)
{
    struct buffer line = {0};

    for (size_t i = 0; i < order->count; i++)
        buffer_printf(arena, &line, "%s%zu. %s %.3f", i ? ", " : "", i + 1, order->items[i].result->file,
                      order->items[i].ratio);
    if (order->count)
        print_line("    %s: %s", label, buffer_text(arena, &line));
}

static void print_ranking(struct arena *arena, const struct ranking *ranking)
{
    putchar('\n');
    print_line("%zu candidates for %s, by their ratios:", ranking->results.count,
               demangle(arena, ranking->results.items[0]->function));
    print_order(arena, "overall", &ranking->overall);
    for (size_t i = 0; ranking->shapes.count > 1 && i < ranking->shapes.count; i++)
        print_order(arena, shape_text(arena, &ranking->shapes.items[i]->shape), ranking->shapes.items[i]);
}

void print_comparisons(struct arena *arena, const ranking_list *rankings)
{
    if (rankings->count)
        printf("\nA/B, as the replacement's total time over the original's:\n%-12s %6s %16s %9s  %s\n", "verdict",
               "ratio", "95% interval", "launches", "function");
    for (size_t i = 0; i < rankings->count; i++)
        for (size_t j = 0; j < rankings->items[i]->results.count; j++)
            print_comparison(arena, rankings->items[i]->results.items[j]);
    for (size_t i = 0; i < rankings->count; i++)
        if (rankings->items[i]->results.count > 1)
            print_ranking(arena, rankings->items[i]);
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

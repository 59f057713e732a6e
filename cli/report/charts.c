#include "report/charts.h"

#include "report/histogram.h"

#include <math.h>

#define WIDEST_INTERVAL 2.0 /* as a factor; one vague result must not squeeze the others into a point */
#define EXTREME_RATIO 1000.0
#define LABEL_ROOM 0.14 /* of an axis */
#define AXIS_TICKS 3

static double clamp(double value, double low, double high)
{
    return fmin(fmax(value, low), high);
}

static const char *percent(struct page *page, double share)
{
    return PAGE_TEXT(page, "%.1f%%", 100 * clamp(share, 0, 1));
}

void ratio_scale_widen(struct ratio_scale *scale, const struct judgement *judgement)
{
    const double ratio = clamp(judgement->ratio, 1 / EXTREME_RATIO, EXTREME_RATIO);

    if (!judgement->has_interval)
        return;
    scale->low = fmin(scale->low, clamp(judgement->low, ratio / WIDEST_INTERVAL, ratio));
    scale->high = fmax(scale->high, clamp(judgement->high, ratio, ratio * WIDEST_INTERVAL));
}

static double place_of(struct ratio_scale scale, double ratio)
{
    return log(fmax(ratio, scale.low) / scale.low) / log(scale.high / scale.low);
}

const char *verdict_class(enum ab_verdict verdict)
{
    static const char *const classes[] = {
        [AB_INCONCLUSIVE] = "doubtful", [AB_SAME] = "neutral", [AB_FASTER] = "good", [AB_SLOWER] = "bad"};

    return classes[verdict];
}

void chart_ratio_axis(struct page *page, struct ratio_scale scale)
{
    const double one = place_of(scale, 1);

    PAGE_ADD(page, "<svg width=\"100%\" height=\"16\"><text x=\"{}\" y=\"13\" text-anchor=\"middle\">1</text>",
             percent(page, one));
    if (one > LABEL_ROOM)
        PAGE_ADD(page, "<text y=\"13\">{}</text>", PAGE_TEXT(page, "%.2f", scale.low));
    if (one < 1 - LABEL_ROOM)
        PAGE_ADD(page, "<text x=\"100%\" y=\"13\" text-anchor=\"end\">{}</text>", PAGE_TEXT(page, "%.2f", scale.high));
    PAGE_ADD(page, "</svg>");
}

void chart_interval(struct page *page, struct ratio_scale scale, const struct judgement *judgement)
{
    const char *one = percent(page, place_of(scale, 1));

    if (!judgement->has_interval)
        return;
    PAGE_ADD(page,
             "<svg class=\"{}\" width=\"100%\" height=\"20\" aria-hidden=\"true\">"
             "<line class=\"rule\" x2=\"100%\" y1=\"10\" y2=\"10\" opacity=\".3\"/>"
             "<line class=\"rule\" x1=\"{}\" x2=\"{}\" y2=\"20\"/>"
             "<line x1=\"{}\" x2=\"{}\" y1=\"10\" y2=\"10\" stroke-width=\"3\"/>"
             "<circle cx=\"{}\" cy=\"10\" r=\"4\"/></svg>",
             verdict_class(judgement->verdict), one, one, percent(page, place_of(scale, judgement->low)),
             percent(page, place_of(scale, judgement->high)), percent(page, place_of(scale, judgement->ratio)));
}

/* In a box of one unit for each bin, and 100 high. */
static const char *outline_of(struct page *page, const struct histogram *histogram, enum arm_side side)
{
    const double tallest = histogram_tallest(histogram);
    struct buffer path = {0};

    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        buffer_printf(page->arena, &path, "V%.0fh1", 100 - ceil(100.0 * histogram->counts[side][bin] / tallest));
    return PAGE_TEXT(page, "M0 100%sV100z", buffer_text(page->arena, &path));
}

static void add_time_axis(struct page *page, const struct histogram *histogram)
{
    static const char *const anchors[AXIS_TICKS] = {"start", "middle", "end"};

    PAGE_ADD(page, "<line class=\"rule\" x2=\"100%\" y1=\"76\" y2=\"76\"/>");
    for (int tick = 0; tick < AXIS_TICKS; tick++) {
        const double place = tick / (AXIS_TICKS - 1.0);
        const char *x = percent(page, place);

        PAGE_ADD(page,
                 "<line class=\"rule\" x1=\"{}\" x2=\"{}\" y1=\"76\" y2=\"81\"/>"
                 "<text x=\"{}\" y=\"93\" text-anchor=\"{}\">{}</text>",
                 x, x, x, anchors[tick],
                 histogram_time_text(page->arena, histogram_time_at(histogram, place * HISTOGRAM_BINS)));
    }
    PAGE_ADD(page, "<text x=\"50%\" y=\"107\" text-anchor=\"middle\">time of a launch, log scale</text>");
}

void chart_histogram(struct page *page, const struct shape_result *shape)
{
    const struct histogram histogram = histogram_of(shape);

    if (!(histogram.low_us > 0))
        return;
    PAGE_ADD(page, "<svg width=\"100%\" height=\"112\" role=\"img\" aria-label=\"the times of both arms\">");
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        const char *median =
            percent(page, histogram_place_of(&histogram, quantiles_median_us(&shape->quantiles[side])));

        PAGE_ADD(page,
                 "<g class=\"{}\"><svg y=\"6\" width=\"100%\" height=\"70\" viewBox=\"0 0 {} 100\" "
                 "preserveAspectRatio=\"none\"><path d=\"{}\"/></svg>"
                 "<line class=\"median\" x1=\"{}\" x2=\"{}\" y2=\"76\" stroke-dasharray=\"{}\"/></g>",
                 arm_names[side], PAGE_TEXT(page, "%d", HISTOGRAM_BINS), outline_of(page, &histogram, side), median,
                 median, side == ORIGINAL ? "none" : "4 3");
    }
    add_time_axis(page, &histogram);
    PAGE_ADD(page, "</svg>");
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++)
        PAGE_ADD(page, "<p class=\"{}\">{} {}: median {}</p>", arm_names[side], side == ORIGINAL ? "┃" : "┇",
                 arm_names[side], histogram_time_text(page->arena, quantiles_median_us(&shape->quantiles[side])));
}

void chart_bar(struct page *page, double share)
{
    PAGE_ADD(
        page,
        "<svg class=\"original\" width=\"100%\" height=\"20\" aria-hidden=\"true\">"
        "<rect y=\"6\" width=\"100%\" height=\"10\" opacity=\".12\"/><rect y=\"6\" width=\"{}\" height=\"10\"/></svg>",
        percent(page, share));
}

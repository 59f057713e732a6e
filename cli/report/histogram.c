#include "report/histogram.h"

#include <math.h>

#define MARGIN 1.02 /* as a factor, at each end of the axis, so that equal times still span one */
#define LONGEST_US 1e15

const char *const arm_names[ARM_SIDES] = {"original", "replacement"};

double histogram_time_at(const struct histogram *histogram, double bins)
{
    return histogram->low_us * pow(histogram->high_us / histogram->low_us, bins / HISTOGRAM_BINS);
}

double histogram_place_of(const struct histogram *histogram, double us)
{
    return fmin(fmax(log(us / histogram->low_us) / log(histogram->high_us / histogram->low_us), 0), 1);
}

uint32_t histogram_tallest(const struct histogram *histogram)
{
    uint32_t tallest = 1;

    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        tallest = max32(tallest, max32(histogram->counts[ORIGINAL][bin], histogram->counts[REPLACEMENT][bin]));
    return tallest;
}

const char *histogram_time_text(struct arena *arena, double us)
{
    const double value = us < 1e3 ? us : us < 1e6 ? us / 1e3 : us / 1e6;

    return arena_printf(arena, "%.*f %s", (value < 100) + (value < 10), value, us < 1e3 ? "us" : us < 1e6 ? "ms" : "s");
}

/* The share of launches that took less, taking them as evenly spread between two quantiles. */
static double share_below(const struct quantiles *quantiles, double us)
{
    const uint64_t *ns = quantiles->ns;
    size_t above = 0;

    while (above < QUANTILES && (double)ns[above] < NS_PER_US * us)
        above++;
    if (above == 0 || above == QUANTILES)
        return above != 0;

    const double between = (NS_PER_US * us - (double)ns[above - 1]) / (double)(ns[above] - ns[above - 1]);
    return ((double)above - 0.5 + between) / QUANTILES;
}

struct histogram histogram_of(const struct shape_result *shape)
{
    const uint64_t *original = shape->quantiles[ORIGINAL].ns, *replacement = shape->quantiles[REPLACEMENT].ns;
    const double each = (double)min64(shape->estimate.timed / ARM_SIDES, INT32_MAX);
    struct histogram histogram = {0};

    if (!original[0] || !replacement[0])
        return histogram;
    histogram.low_us = (double)min64(original[0], replacement[0]) / NS_PER_US / MARGIN;
    histogram.high_us = (double)max64(original[QUANTILES - 1], replacement[QUANTILES - 1]) / NS_PER_US * MARGIN;
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        uint32_t placed = 0;

        for (uint32_t bin = 0; bin < HISTOGRAM_BINS; bin++) {
            const double share = share_below(&shape->quantiles[side], histogram_time_at(&histogram, bin + 1));

            histogram.counts[side][bin] = (uint32_t)lround(each * share) - placed;
            placed += histogram.counts[side][bin];
        }
    }
    return histogram;
}

struct quantiles histogram_quantiles(const struct histogram *histogram, enum arm_side side)
{
    const uint32_t *counts = histogram->counts[side];
    struct quantiles quantiles = {0};
    double all = 0, passed = 0;
    size_t filled = 0;

    if (!(histogram->low_us >= 1 / NS_PER_US && histogram->high_us > histogram->low_us &&
          histogram->high_us < LONGEST_US))
        return quantiles;
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        all += counts[bin];
    for (size_t bin = 0; bin < HISTOGRAM_BINS; passed += counts[bin++])
        for (; filled < QUANTILES && counts[bin]; filled++) {
            const double within = (((double)filled + 0.5) / QUANTILES * all - passed) / counts[bin];

            if (within > 1)
                break;
            quantiles.ns[filled] = (uint64_t)(NS_PER_US * histogram_time_at(histogram, (double)bin + within));
        }
    return quantiles;
}

void histogram_to_json(struct json object, const struct histogram *histogram)
{
    json_add_number(object, "low_us", histogram->low_us);
    json_add_number(object, "high_us", histogram->high_us);
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
        const struct json counts = json_add_array(object, arm_names[side]);

        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
            json_add_integer(counts, NULL, histogram->counts[side][bin]);
    }
}

struct histogram histogram_from_json(json_object *object)
{
    struct histogram histogram = {.low_us = json_get_number(object, "low_us"),
                                  .high_us = json_get_number(object, "high_us")};

    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++)
        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
            histogram.counts[side][bin] = (uint32_t)json_item_integer(json_get(object, arm_names[side]), bin);
    return histogram;
}

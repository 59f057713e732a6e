#include "timing/wording.h"

#include "base/buffer.h"

#include <inttypes.h>

#define NARROW_INTERVAL 0.015 /* its ends could look alike with two digits */

const char *count_text(struct arena *arena, uint64_t count, const char *one, const char *several)
{
    return arena_printf(arena, "%" PRIu64 " %s", count, count == 1 ? one : several);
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

const char *judgement_brief(struct arena *arena, const struct judgement *judgement)
{
    const int digits = judgement->has_interval && judgement->high - judgement->low < NARROW_INTERVAL ? 3 : 2;
    const char *start = arena_printf(arena, "%s: %.*f", ab_verdict_names[judgement->verdict], digits, judgement->ratio);

    return judgement->has_interval
               ? arena_printf(arena, "%s (%.*f to %.*f)", start, digits, judgement->low, digits, judgement->high)
               : start;
}

const char *duration_text(struct arena *arena, double microseconds)
{
    static const char *const units[] = {"us", "ms", "s"};
    double value = microseconds;
    size_t unit = 0;

    /* The bounds are where rounding adds a digit: 999.5 would be printed as 1000, and 9.95 as 10.0. */
    for (; value >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1000;
    return arena_printf(arena, "%.*f %s", value < 9.95, value, units[unit]);
}

const char *evidence_text(struct arena *arena, const struct shape_result *of)
{
    const struct judgement judgement = judge(&of->estimate);
    const double original = quantiles_median_us(&of->quantiles[ORIGINAL]),
                 replacement = quantiles_median_us(&of->quantiles[REPLACEMENT]);
    struct buffer text = {0};

    if (!(judgement.ratio > 0))
        return arena_printf(arena, "%" PRIu64 " of %" PRIu64 " launches were timed", of->estimate.timed,
                            of->estimate.launches);
    if (original > 0 && replacement > 0)
        buffer_printf(arena, &text, "medians %.1f us -> %.1f us; ", original, replacement);
    buffer_printf(arena, &text, "it rests on %.1f%% of %" PRIu64 " launches and %.1f%% of their time%s",
                  100 * judgement.launch_share, of->estimate.launches, 100 * judgement.time_share,
                  of->estimate.timed < of->estimate.launches ? ", if the untimed ones are like the rest" : "");
    return buffer_text(arena, &text);
}

const char *graph_gain_text(struct arena *arena, const struct kernel_result *result)
{
    struct graph_gain gain;

    if (!result_graph_gain(result, &gain) || !gain.has_interval)
        return NULL;
    return arena_printf(arena, "a launch of the whole graph gains %.1f us (%.1f to %.1f) of %.1f us", gain.gain_us,
                        gain.low_us, gain.high_us, gain.original_us);
}

text_list result_caveats(struct arena *arena, const struct kernel_result *result)
{
    const struct estimate estimate = result_estimate(result);
    text_list caveats = {0};

    if (result->provisional)
        LIST_PUSH(arena, caveats, "provisional: the program is still running, or was killed");
    if (result->control)
        LIST_PUSH(arena, caveats, "A/A control: the kernel is timed against itself, which shows the noise");
    if (estimate.candidates > 1)
        LIST_PUSH(arena, caveats, arena_printf(arena, "the interval allows for %u candidates", estimate.candidates));
    if (estimate.unknown)
        LIST_PUSH(arena, caveats,
                  arena_printf(arena, "nothing is known of %" PRIu64 " launches, of kinds that were never compared",
                               estimate.unknown));
    if (result->stopped)
        LIST_PUSH(arena, caveats, "it was clearly slower, and stopped being run");
    if (estimate_is_short(&estimate))
        LIST_PUSH(arena, caveats,
                  arena_printf(arena,
                               "the kernel is so short, under %d us, that the launch itself dominates and pulls the "
                               "ratio towards 1",
                               SHORT_KERNEL_US));
    if (estimate.trimmed)
        LIST_PUSH(arena, caveats, "an earlier release measured this, and left rare slow launches out");
    if (result->overlaps)
        LIST_PUSH(arena, caveats, "it uses programmatic dependent launch, whose overlap the timing removes");
    if (result->in_graph)
        LIST_PUSH(arena, caveats, "it also runs in a CUDA graph where it is neither swapped nor timed");
    return caveats;
}

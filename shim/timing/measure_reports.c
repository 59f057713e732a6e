/* Tells what A/B and the profile found: in the log at the end, and in the event file along the way. */
#include "base/hash.h"
#include "replacements/store.h"
#include "report/events.h"
#include "report/log.h"
#include "timing/measure_records.h"
#include "timing/timers.h"

#include <stdlib.h>

#define KERNELS_LOGGED 20u
#define PROVISIONAL_PERIOD_NS UINT64_C(250000000)
#define PROVISIONAL_REFRESH_NS UINT64_C(3600000000000)

static struct shape_result summarise_shape(struct arena *arena, const struct shape_measure *shape)
{
    struct shape_result result = {.shape = shape->shape, .launches = shape->launches};
    struct timed_pair *pairs = arena_alloc(arena, shape->trial ? sizeof shape->trial->pairs : 0);

    timers_pause(false);
    /* Launches that went untimed are taken to be like the rest. */
    result.total_us = shape->timed ? shape->total_us * (double)result.launches / (double)shape->timed : 0;

    const size_t count = shape->trial ? min64(shape->trial->pair_count, KEPT_PAIRS) : 0;
    if (count)
        memcpy(pairs, shape->trial->pairs, count * sizeof *pairs);
    timers_resume(NULL);
    result.estimate = estimate_ratio(arena, pairs, count, result.launches);
    result.histogram = histogram_of(arena, pairs, count);
    return result;
}

static int compare_launches(const void *left, const void *right)
{
    const struct shape_result *a = left, *b = right;

    return (a->launches < b->launches) - (a->launches > b->launches);
}

static struct kernel_result summarise(struct arena *arena, const struct measure *measure, bool final)
{
    const char *dump = process_if_started()->settings.of[OPTION_DUMP].path;
    struct kernel_result result = {
        .function = measure->function,
        .code = measure->code ? arena_printf(arena, HASH_FORMAT, measure->code) : NULL,
        .library = measure->library,
        .dump = dump && measure->cubin ? arena_printf(arena, "%s/" HASH_FORMAT ".cubin", dump, measure->cubin) : NULL,
        .file = measure->file,
        .file_hash = arena_printf(arena, HASH_FORMAT, measure->file_hash),
        .control = measure->control,
        .overlaps = measure->overlaps,
        .in_graph = measure->in_graph,
        .provisional = !final,
    };

    for (size_t cell = 0; cell <= MOST_SHAPES; cell++)
        if (measure->shapes[cell])
            LIST_PUSH(arena, result.shapes, summarise_shape(arena, measure->shapes[cell]));
    if (result.shapes.count)
        qsort(result.shapes.items, result.shapes.count, sizeof *result.shapes.items, compare_launches);
    return result;
}

static void fill_result(struct json event, const void *context)
{
    const struct kernel_result *result = context;

    result_to_json(event, result, result->file);
}

static void write_result(const struct kernel_result *result)
{
    event_write(result->file ? "ab" : "profile", fill_result, result);
}

static bool conclude(struct arena *arena, void *context, struct error *err)
{
    const struct kernel_result result = summarise(arena, context, true);
    const struct judgement judgement = result_judge(arena, &result);
    const text_list caveats = result_caveats(arena, &result);
    struct buffer line = {0};

    (void)err;
    buffer_printf(arena, &line, "%s, over %" PRIu64 " launches", judgement_text(arena, &judgement),
                  result_launches(&result));
    for (size_t i = 0; i < caveats.count; i++)
        buffer_printf(arena, &line, "; %s", caveats.items[i]);
    say(LOG_INFO, "A/B: %s: %s: %s", result.file, result.function, buffer_text(arena, &line));
    for (size_t i = 0; result.shapes.count > 1 && i < result.shapes.count; i++) {
        const struct judgement of_shape = judge_estimates(&result.shapes.items[i].estimate, 1);

        say(LOG_INFO, "A/B:     %s: %s", shape_text(arena, &result.shapes.items[i].shape),
            judgement_text(arena, &of_shape));
    }
    write_result(&result);
    return true;
}

static void run_report(arena_work *work, void *context)
{
    struct error err;

    if (!arena_run_once(work, context, &err))
        say(LOG_ERROR, "timings cannot be reported: %s", err.text);
}

static void conclude_once(struct measure *measure)
{
    if (!atomic_exchange(&measure->concluded, true))
        run_report(conclude, measure);
}

static bool tell_profile(struct arena *arena, void *unused, struct error *err)
{
    result_list results = {0};
    double all_us = 0;

    (void)unused, (void)err;
    for (const struct measure *measure = all_measures; measure; measure = measure->next)
        if (!measure->is_trial) {
            LIST_PUSH(arena, results, summarise(arena, measure, true));
            all_us += result_total_us(&results.items[results.count - 1]);
        }
    results_sort_by_time(&results);
    for (size_t i = 0; i < results.count; i++) {
        if (i < KERNELS_LOGGED)
            say(LOG_INFO, "profile: %s",
                result_profile_line(arena, &results.items[i], results.items[i].function, all_us));
        write_result(&results.items[i]);
    }
    if (results.count > KERNELS_LOGGED)
        say(LOG_INFO, "profile: and %zu more kernels, which --report and `cubinshim report` list",
            results.count - KERNELS_LOGGED);
    if (!results.count)
        say(LOG_INFO, "profile: no kernel was launched");
    return true;
}

static bool write_provisional(struct arena *arena, void *context, struct error *err)
{
    const struct kernel_result result = summarise(arena, context, false);

    (void)err;
    write_result(&result);
    return true;
}

/* Each time the count has grown by an eighth, once more when launches then pause, and else once an hour, so that days
 * of it stay small. */
static bool is_due(struct measure *measure, uint64_t now)
{
    uint64_t launches = 0;

    for (size_t cell = 0; cell <= MOST_SHAPES; cell++)
        launches += measure->shapes[cell] ? measure->shapes[cell]->launches : 0;

    const bool paused = launches == measure->seen_launches && measure->reports_pause;
    measure->seen_launches = launches;
    if (launches == measure->reported_launches ||
        (launches - measure->reported_launches <= measure->reported_launches / 8 && !paused &&
         now - measure->reported_at < PROVISIONAL_REFRESH_NS))
        return false;
    measure->reports_pause = !paused;
    measure->reported_launches = launches;
    measure->reported_at = now;
    return true;
}

void measures_report(bool final)
{
    static uint64_t last_round; /* the watcher's */
    const uint64_t now = monotonic_ns();

    if (!final && now - last_round < PROVISIONAL_PERIOD_NS)
        return;
    if (!final)
        last_round = now;
    /* Trials that have ended come first, so that a function's last result in the file is its latest. */
    for (struct measure *measure = all_measures; measure; measure = measure->next)
        if (measure->ended)
            conclude_once(measure);
    for (struct measure *measure = all_measures; measure; measure = measure->next)
        if (final && measure->is_trial)
            conclude_once(measure);
        else if (!final && !measure->concluded && events_wanted() && is_due(measure, now))
            run_report(write_provisional, measure);
    if (final && process_if_started()->profile)
        run_report(tell_profile, NULL);
}

#include "timing/reports.h"

#include "base/buffer.h"
#include "cubin/short_name.h"
#include "host/lock.h"
#include "replacements/current.h"
#include "report/events.h"
#include "report/log.h"
#include "timing/measures.h"
#include "timing/profile_table.h"
#include "timing/wording.h"

#include <inttypes.h>
#include <unistd.h>

#define KERNELS_LOGGED 20u
#define SHAPES_LOGGED 8u

/* Whoever sets it may report, and free measures. */
static atomic_bool reporting;

/* The first, for NULL. */
static struct measure *measure_after(const struct measure *measure)
{
    lock_take(LOCK_TIMING);
    struct measure *next = measure ? measure->hh.next : measures_first();
    while (next && next->inherited && !next->timings.launches)
        next = next->hh.next;
    lock_drop(LOCK_TIMING);
    return next;
}

static struct kernel_result summarise(struct arena *arena, const struct measure *measure, bool final)
{
    struct kernel_result result = measure->subject;

    lock_take(LOCK_TIMING);
    const size_t groups = measure->timings.group_count;
    lock_drop(LOCK_TIMING);

    struct timings_copy copy = timings_copy_reserve(arena, groups, result.file);
    lock_take(LOCK_TIMING);
    timings_copy_fill(&copy, &measure->timings);
    if (result.file)
        result.graph = timings_estimate(&measure->graphs);
    lock_drop(LOCK_TIMING);
    result.shapes = timings_copy_shapes(arena, &copy);
    result.overlaps = measure->overlaps;
    result.in_graph = measure->in_graph;
    result.stopped = measure->stopped;
    result.provisional = !final;
    result_set_candidates(&result, measure->candidates);
    return result;
}

static bool wants_full_names(void)
{
    return process_if_started()->settings.of[OPTION_FULL_NAMES].number;
}

static const char *name_for_log(struct arena *arena, const char *function)
{
    return wants_full_names() ? function : short_name(arena, function);
}

static void say_shapes(struct arena *arena, const struct measure *measure, const shape_list *shapes)
{
    for (size_t i = 0; shapes->count > 1 && i < shapes->count && i < SHAPES_LOGGED; i++) {
        const struct judgement judgement = judge(&shapes->items[i].estimate);

        say_up_to(MOST_REPEATS, measure->key, LOG_INFO, "A/B:     %s: %s", shape_text(arena, &shapes->items[i].shape),
                  judgement_text(arena, &judgement));
    }
    if (shapes->count > SHAPES_LOGGED)
        say_up_to(MOST_REPEATS, measure->key, LOG_INFO,
                  "A/B:     and %zu more, which --report and `cubinshim report` list", shapes->count - SHAPES_LOGGED);
}

static bool conclude(struct arena *arena, void *context, struct error *err)
{
    struct measure *measure = context;
    const struct kernel_result result = summarise(arena, measure, true);
    const struct shape_result overall = result_overall(arena, &result);
    const struct judgement judgement = judge(&overall.estimate);
    const char *in_graph = graph_gain_text(arena, &result);
    const text_list caveats = result_caveats(arena, &result);
    struct buffer line = {0};

    (void)err;
    buffer_printf(arena, &line, "%s; %s", judgement_text(arena, &judgement), evidence_text(arena, &overall));
    if (in_graph)
        buffer_printf(arena, &line, "; %s", in_graph);
    for (size_t i = 0; i < caveats.count; i++)
        buffer_printf(arena, &line, "; %s", caveats.items[i]);
    say(LOG_INFO, "A/B: %s: %s: %s (code %s, version %s)", result.file, name_for_log(arena, result.function),
        buffer_text(arena, &line), result.code, result.file_hash);
    say_shapes(arena, measure, &result.shapes);
    event_result(&result, NULL);
    return true;
}

static void say_profile(struct arena *arena, const result_list *results)
{
    const bool to_file = process_if_started()->settings.of[OPTION_LOG_FILE].path;
    const struct table_style style = {.width = table_width(to_file ? -1 : STDERR_FILENO) - strlen("cubinshim: "),
                                      .most_rows = KERNELS_LOGGED,
                                      .full_names = wants_full_names()};
    const text_list lines = profile_table(arena, results, &style);

    say(LOG_INFO, "profile: %s", profile_summary(arena, results));
    /* Each line is a subject of its own, since many kernels have the same shape or library. */
    for (size_t i = 0; i < lines.count; i++)
        say_up_to(MOST_REPEATS, i, LOG_INFO, "%s", lines.items[i]);
    if (results->count > KERNELS_LOGGED)
        say(LOG_INFO, "and %zu more kernels, which --report and `cubinshim report` list",
            results->count - KERNELS_LOGGED);
}

static bool tell_profile(struct arena *arena, void *unused, struct error *err)
{
    result_list results = {0};

    (void)unused, (void)err;
    for (const struct measure *measure = NULL; (measure = measure_after(measure));) {
        const struct kernel_result result = measure->subject.file ? measure->subject : summarise(arena, measure, true);

        if (result.shapes.count || (result.in_graph && !result.file))
            LIST_PUSH(arena, results, result);
    }
    results_sort_by_time(&results);
    for (size_t i = 0; i < results.count; i++)
        event_result(&results.items[i], NULL);
    if (results.count)
        say_profile(arena, &results);
    else
        say(LOG_INFO, "profile: no kernel was launched");
    return true;
}

/* A kill can tear the line that is being written over, so a new one is begun each time the count has doubled. */
static bool write_if_changed(struct arena *arena, void *context, struct error *err)
{
    struct measure *measure = context;

    (void)err;
    lock_take(LOCK_TIMING);
    const uint64_t count = measure->timings.launches + measure->timings.timed;
    lock_drop(LOCK_TIMING);
    if (count == measure->reported)
        return true;
    if (count >= 2 * measure->appended) {
        measure->place = (struct event_place){0};
        measure->appended = count;
    }

    const struct kernel_result result = summarise(arena, measure, false);
    if (event_result(&result, &measure->place))
        measure->reported = count;
    return true;
}

static void run_report(arena_work *work, void *context)
{
    struct error err;

    if (!arena_run_once(work, context, &err))
        say(LOG_ERROR, "timings cannot be reported: %s", err.text);
}

/* While its file is there, a module may come that adds to it. */
static bool has_ended(struct measure *measure, const struct snapshot *snapshot)
{
    if (!measure->subject.file || !snapshot)
        return false;
    for (size_t i = 0; i < snapshot->rules.list.count; i++)
        if (snapshot->rules.list.items[i].replacement->hash == measure->file_hash)
            return false;
    lock_take(LOCK_TIMING);
    const bool detached = measure_detach(measure);
    lock_drop(LOCK_TIMING);
    return detached;
}

static bool tell_stop_or_restart(struct arena *arena, void *context, struct error *err)
{
    struct measure *measure = context;

    (void)err;
    measure->stop_told = !measure->stop_told;
    say_up_to(MOST_REPEATS, measure->key, LOG_INFO, "%s: %s %s (version %s)", measure->subject.file,
              name_for_log(arena, measure->subject.function),
              measure->stop_told ? "is clearly slower, and is no longer run beside other candidates"
                                 : "is run again, for a launch shape that is new to it",
              measure->subject.file_hash);
    return true;
}

void timing_report_progress(void)
{
    if (atomic_exchange(&reporting, true))
        return;

    const struct process *process = process_if_started();
    struct snapshot *snapshot = process->ab ? snapshot_without_waiting(process) : NULL;
    for (struct measure *measure = measure_after(NULL), *next; measure; measure = next) {
        next = measure_after(measure);
        if (measure->stopped != measure->stop_told)
            run_report(tell_stop_or_restart, measure);
        if (has_ended(measure, snapshot)) {
            run_report(conclude, measure);
            measure_free(measure);
        } else if (events_wanted()) {
            run_report(write_if_changed, measure);
        }
    }
    snapshot_release(snapshot);
    reporting = false;
}

void timing_report_final(void)
{
    if (atomic_exchange(&reporting, true))
        return;
    for (struct measure *measure = NULL; (measure = measure_after(measure));)
        if (measure->subject.file)
            run_report(conclude, measure);
    if (process_if_started()->profile)
        run_report(tell_profile, NULL);
}

void timing_reports_restart(void)
{
    reporting = false;
}

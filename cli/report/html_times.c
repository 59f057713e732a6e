#include "report/html_times.h"

#include "code/filter.h"
#include "report/charts.h"
#include "report/timing_tables.h"
#include "timing/profile_table.h"
#include "timing/wording.h"

#include <inttypes.h>

#define KERNELS_UNFOLDED 20u
#define CANDIDATES_UNFOLDED 3u

static void add_notes(struct page *page, const text_list *notes)
{
    if (!notes->count)
        return;
    PAGE_ADD(page, "<ul class=\"soft\">");
    for (size_t i = 0; i < notes->count; i++)
        PAGE_ADD(page, "<li>{}</li>", notes->items[i]);
    PAGE_ADD(page, "</ul>");
}

static void add_fact(struct page *page, const char *label, const char *text)
{
    if (text && text[0])
        PAGE_ADD(page, "<dt>{}</dt><dd><code>{}</code></dd>", label, text);
}

static void add_kernel_details(struct page *page, const struct kernel_result *result)
{
    const char *demangled = demangle(page->arena, result->function);
    const text_list caveats = profile_caveats(page->arena, result);

    PAGE_ADD(page, "<dl>");
    add_fact(page, "name", demangled);
    add_fact(page, "symbol", text_equal(demangled, result->function) ? NULL : result->function);
    add_fact(page, "code", result->code);
    add_fact(page, "library", result->library);
    add_fact(page, "dump", result->dump);
    for (size_t i = 0; i < result->shapes.count; i++)
        add_fact(page, i ? "" : "shapes",
                 PAGE_TEXT(page, "%s: %" PRIu64 "x", shape_text(page->arena, &result->shapes.items[i].shape),
                           result->shapes.items[i].estimate.launches));
    PAGE_ADD(page, "</dl>");
    add_notes(page, &caveats);
}

static void add_kernel(struct page *page, const struct kernel_result *result, const char *name, const char *handle,
                       double all_us)
{
    const struct estimate estimate = result_estimate(result);
    const double share = all_us > 0 ? estimate.totals.a / all_us : 0;

    PAGE_ADD(page, "<tr><td class=\"share\">");
    chart_bar(page, share);
    PAGE_ADD(page,
             "</td><td class=\"number\">{}</td><td class=\"number\" title=\"launches\">{}</td>"
             "<td class=\"number\" title=\"mean\">{}</td><td class=\"tight\"><code>{}</code></td>"
             "<td class=\"wide\"><details><summary><code>{}</code>",
             estimate.timed ? PAGE_TEXT(page, "%.1f%%", 100 * share) : "",
             PAGE_TEXT(page, "%" PRIu64, estimate.launches), profile_mean_text(page->arena, &estimate), handle, name);
    if (profile_is_partial(result))
        PAGE_ADD(page, " <span class=\"doubtful\">partly timed</span>");
    PAGE_ADD(page, "</summary>");
    add_kernel_details(page, result);
    PAGE_ADD(page, "</details></td></tr>\n");
}

static void begin_profile_table(struct page *page)
{
    PAGE_ADD(page, "<table><tr><th colspan=\"2\">share of GPU time</th><th class=\"number\">launches</th>"
                   "<th class=\"number\">mean</th><th>handle</th><th>kernel</th></tr>\n");
}

void html_profile(struct page *page, const result_list *profile)
{
    const text_list names = results_short_names(page->arena, profile, SHORT_NAME_WIDTH);
    const text_list handles = results_handles(page->arena, profile);
    const double all_us = profile_total_us(profile);

    PAGE_ADD(page,
             "<section id=\"profile\"><h2>Profile</h2>\n<p class=\"soft\">{}. A handle stands for its kernel after "
             "<code>-f</code>. Open a name for the whole of it.</p>\n",
             profile_summary(page->arena, profile));
    begin_profile_table(page);
    for (size_t i = 0; i < profile->count; i++) {
        if (i == KERNELS_UNFOLDED) {
            PAGE_ADD(page, "</table><details><summary>{} more</summary>", PAGE_TEXT(page, "%zu", profile->count - i));
            begin_profile_table(page);
        }
        add_kernel(page, &profile->items[i], names.items[i], handles.items[i], all_us);
    }
    PAGE_ADD(page, "</table>");
    if (profile->count > KERNELS_UNFOLDED)
        PAGE_ADD(page, "</details>");
    PAGE_ADD(page, "</section>\n");
}

static void end_heading_with_ratios(struct page *page, struct ratio_scale scale)
{
    PAGE_ADD(page, "<th class=\"tight\">speed</th><th class=\"number\">ratio</th><th class=\"number\">95% interval</th>"
                   "<th class=\"plot\">");
    chart_ratio_axis(page, scale);
    PAGE_ADD(page, "</th></tr>\n");
}

static void end_row_with_ratio(struct page *page, struct ratio_scale scale, const struct judgement *judgement)
{
    const bool known = judgement->has_interval;

    PAGE_ADD(page,
             "<td class=\"tight\"><b class=\"{}\">{}</b></td><td class=\"number\">{}</td>"
             "<td class=\"number soft\">{}</td><td class=\"plot\">",
             verdict_class(judgement->verdict), ab_verdict_names[judgement->verdict],
             known ? PAGE_TEXT(page, "%.3f", judgement->ratio) : "",
             known ? PAGE_TEXT(page, "%.3f to %.3f", judgement->low, judgement->high) : "");
    chart_interval(page, scale, judgement);
    PAGE_ADD(page, "</td></tr>\n");
}

struct labelled_estimate {
    const char *label;
    struct estimate estimate;
    bool wrong;
};

static void add_intervals(struct page *page, const char *heading, const struct labelled_estimate *rows, size_t count)
{
    struct judgement *judgements = ARENA_NEW(page->arena, struct judgement, count);
    struct ratio_scale scale = NARROWEST_RATIO_SCALE;

    for (size_t i = 0; i < count; i++) {
        judgements[i] = judge(&rows[i].estimate);
        ratio_scale_widen(&scale, &judgements[i]);
    }
    PAGE_ADD(page, "<table><tr><th>{}</th><th class=\"number\">launches</th>", heading);
    end_heading_with_ratios(page, scale);
    for (size_t i = 0; i < count; i++) {
        PAGE_ADD(page,
                 "<tr><td class=\"wide\"><code>{}</code> <b class=\"bad\">{}</b></td>"
                 "<td class=\"number\" title=\"launches\">{}</td>",
                 rows[i].label, rows[i].wrong ? "wrong in replay" : "",
                 PAGE_TEXT(page, "%" PRIu64, rows[i].estimate.launches));
        end_row_with_ratio(page, scale, &judgements[i]);
    }
    PAGE_ADD(page, "</table>\n");
}

static void add_candidate(struct page *page, const struct kernel_result *result, bool unfolded)
{
    const shape_list *shapes = &result->shapes;
    const text_list notes = comparison_notes(page->arena, result);
    struct labelled_estimate *rows = ARENA_NEW(page->arena, struct labelled_estimate, shapes->count);

    for (size_t i = 0; i < shapes->count; i++)
        rows[i] = (struct labelled_estimate){shape_text(page->arena, &shapes->items[i].shape),
                                             shapes->items[i].estimate, false};
    PAGE_ADD(page, "<details {}><summary><b><code>{}</code></b> by launch shape</summary>", unfolded ? "open" : "",
             result->file);
    add_notes(page, &notes);
    if (shapes->count > 1)
        add_intervals(page, "shape", rows, shapes->count);
    PAGE_ADD(page, "<div class=\"shapes\">");
    for (size_t i = 0; i < shapes->count; i++) {
        PAGE_ADD(page, "<figure class=\"card\"><p>{}</p>", rows[i].label);
        chart_histogram(page, &shapes->items[i]);
        PAGE_ADD(page, "</figure>\n");
    }
    PAGE_ADD(page, "</div></details>\n");
}

static void add_kernel_heading(struct page *page, const char *name, const char *function)
{
    PAGE_ADD(page, "<h3><code title=\"{}\">{}</code></h3>", demangle(page->arena, function), name);
}

static void add_ranking(struct page *page, const struct ranking *ranking, const char *name,
                        const struct replays *replays)
{
    const struct kernel_result *const *results = ranking->results.items;
    struct labelled_estimate *rows = ARENA_NEW(page->arena, struct labelled_estimate, ranking->results.count);

    for (size_t i = 0; i < ranking->results.count; i++)
        rows[i] = (struct labelled_estimate){results[i]->file, result_estimate(results[i]),
                                             replays_found_wrong(replays, results[i])};
    add_kernel_heading(page, name, results[0]->function);
    PAGE_ADD(page, "<p class=\"soft\">code <code>{}</code></p>", results[0]->code ? results[0]->code : "unknown");
    add_intervals(page, "candidate", rows, ranking->results.count);
    for (size_t i = 0; i < ranking->results.count; i++)
        add_candidate(page, results[i], i < CANDIDATES_UNFOLDED);
}

void html_comparisons(struct page *page, const ranking_list *rankings, const struct replays *replays)
{
    const text_list functions = ranking_functions(page->arena, rankings);
    const text_list names = short_names(page->arena, &functions, SHORT_NAME_WIDTH);

    PAGE_ADD(page, "<section id=\"ab\"><h2>A/B</h2>\n<p class=\"soft\">The ratio is the replacement's total time over "
                   "the original's, in the running program. Below 1 is faster. A/B does not check results.</p>\n");
    for (size_t i = 0; i < rankings->count; i++)
        add_ranking(page, rankings->items[i], names.items[i], replays);
    PAGE_ADD(page, "</section>\n");
}

static const char *standing_class(const struct replay_row *row)
{
    static const char *const classes[] = {
        [REPLAY_RIGHT] = "good", [REPLAY_UNPROVEN] = "doubtful", [REPLAY_WRONG] = "bad"};

    return classes[replay_standing(row)];
}

static void add_trials(struct page *page, const struct replay_row *summary, const replay_row_list *trials)
{
    PAGE_ADD(page, "<ul>");
    for (size_t i = 0; i < trials->count; i++) {
        const struct replay_row *trial = &trials->items[i];

        if (!trial->record || !replay_sums_up(summary, trial))
            continue;
        PAGE_ADD(page, "<li>{} ({}): <b class=\"{}\">{}</b>", trial->record, shape_text(page->arena, &trial->shape),
                 standing_class(trial), trial->verdict);
        if (replay_times_text(page->arena, trial)[0])
            PAGE_ADD(page, "; {}", judgement_brief(page->arena, &trial->speed));
        if (trial->reason)
            PAGE_ADD(page, "; {}", trial->reason);
        PAGE_ADD(page, "</li>");
    }
    PAGE_ADD(page, "</ul>");
}

static void add_replay(struct page *page, const struct replay_row *row, const replay_row_list *trials,
                       struct ratio_scale scale)
{
    const text_list notes = replay_notes(page->arena, row);
    const char *times = replay_times_text(page->arena, row);

    PAGE_ADD(page, "<tr><td class=\"wide\" colspan=\"{}\"><details><summary><code>{}</code> <b class=\"{}\">{}</b>",
             times[0] ? "1" : "6", row->file, standing_class(row), row->verdict);
    if (row->record && row->records)
        PAGE_ADD(page, " on {}", PAGE_TEXT(page, "%" PRIu64 " of %" PRIu64, row->with_verdict, row->records));
    PAGE_ADD(page, "</summary>");
    add_trials(page, row, trials);
    PAGE_ADD(page, "</details>");
    add_notes(page, &notes);
    if (times[0]) {
        PAGE_ADD(page, "</td><td class=\"number\">{}</td>", times);
        end_row_with_ratio(page, scale, &row->speed);
    } else {
        PAGE_ADD(page, "</td></tr>\n");
    }
}

void html_replays(struct page *page, const struct replays *replays)
{
    const replay_row_list *rows = &replays->summaries;
    struct ratio_scale scale = NARROWEST_RATIO_SCALE;
    text_list functions = {0};

    for (size_t i = 0; i < rows->count; i++) {
        LIST_PUSH(page->arena, functions, replay_function(&rows->items[i]));
        if (replay_standing(&rows->items[i]) == REPLAY_RIGHT)
            ratio_scale_widen(&scale, &rows->items[i].speed);
    }

    const text_list names = short_names(page->arena, &functions, SHORT_NAME_WIDTH);
    PAGE_ADD(page,
             "<section id=\"replays\"><h2>Replays</h2>\n<p class=\"soft\">Each file ran on recorded launches, and "
             "its results were compared with the original's. Open a file for the verdict on each record.</p>\n");
    for (size_t i = 0; i < rows->count; i++) {
        if (!i || !text_equal(functions.items[i], functions.items[i - 1])) {
            add_kernel_heading(page, names.items[i], functions.items[i]);
            PAGE_ADD(page, "<table><tr><th>file, and its worst verdict</th><th class=\"number\">a launch</th>");
            end_heading_with_ratios(page, scale);
        }
        add_replay(page, &rows->items[i], &replays->trials, scale);
        if (i + 1 == rows->count || !text_equal(functions.items[i], functions.items[i + 1]))
            PAGE_ADD(page, "</table>\n");
    }
    PAGE_ADD(page, "</section>\n");
}

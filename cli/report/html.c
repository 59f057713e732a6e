#include "code/filter.h"
#include "report/html_times.h"
#include "timing/wording.h"

#include <inttypes.h>

#define NAMES_IN_THE_HEADER 4u
#define KERNELS_LISTED 12u
#define EVENTS_UNFOLDED 12u

struct event_row {
    const struct happening *happening;
    const char *function; /* empty if it is about no one function */
};

typedef LIST(struct event_row) event_row_list;

struct event_rows {
    event_row_list troubles, others;
};

static void add_row(struct arena *arena, struct event_rows *rows, struct event_row row)
{
    event_row_list *list = happening_phrase(row.happening).tone >= TONE_DOUBTFUL ? &rows->troubles : &rows->others;

    LIST_PUSH(arena, *list, row);
}

static struct event_rows sort_events(struct arena *arena, const struct event_log *log)
{
    struct event_rows rows = {0};

    for (size_t i = 0; i < log->others.count; i++)
        add_row(arena, &rows, (struct event_row){log->others.items[i], ""});
    for (size_t i = 0; i < log->functions.count; i++) {
        const struct function_history *history = log->functions.items[i];

        for (size_t j = 0; j < history->happenings.count; j++)
            add_row(arena, &rows, (struct event_row){history->happenings.items[j], history->function});
    }
    return rows;
}

static void add_event(struct page *page, const struct event_row *row, const char *name)
{
    static const char *const classes[] = {
        [TONE_NEUTRAL] = "neutral", [TONE_GOOD] = "good", [TONE_DOUBTFUL] = "doubtful", [TONE_BAD] = "bad"};
    const struct happening *h = row->happening;
    const struct phrase phrase = happening_phrase(h);

    PAGE_ADD(page, "<tr><td class=\"wide\"><b class=\"{}\">{}</b> ", classes[phrase.tone], phrase.words);
    if (name[0])
        PAGE_ADD(page, "<code title=\"{}\">{}</code> ", demangle(page->arena, row->function), name);
    if (h->file)
        PAGE_ADD(page, "<span class=\"soft\">from</span> <code>{}</code>", h->file);
    if (h->reason)
        PAGE_ADD(page, "<p>{}</p>", h->reason);
    PAGE_ADD(page, "</td><td class=\"number soft\">{}</td></tr>\n", happening_count_text(page->arena, h));
}

static void add_events(struct page *page, const char *id, const char *heading, const event_row_list *rows)
{
    text_list functions = {0};

    if (!rows->count)
        return;
    for (size_t i = 0; i < rows->count; i++)
        LIST_PUSH(page->arena, functions, rows->items[i].function);

    const text_list names = short_names(page->arena, &functions, SHORT_NAME_WIDTH);
    PAGE_ADD(page, "<section id=\"{}\"><h2>{}</h2>\n<table>", id, heading);
    for (size_t i = 0; i < rows->count; i++) {
        if (i == EVENTS_UNFOLDED)
            PAGE_ADD(page, "</table><details><summary>{} more</summary><table>",
                     PAGE_TEXT(page, "%zu", rows->count - i));
        add_event(page, &rows->items[i], names.items[i]);
    }
    PAGE_ADD(page, "</table>");
    if (rows->count > EVENTS_UNFOLDED)
        PAGE_ADD(page, "</details>");
    PAGE_ADD(page, "</section>\n");
}

/* `count` may be more than there are names. */
static void add_kernels(struct page *page, const char *label, text_list functions, uint64_t count)
{
    functions.count = min64(functions.count, KERNELS_LISTED);
    if (!count)
        return;

    const text_list names = short_names(page->arena, &functions, SHORT_NAME_WIDTH);
    PAGE_ADD(page, "<dt>{}</dt><dd><ul>", label);
    for (size_t i = 0; i < names.count; i++)
        PAGE_ADD(page, "<li><code title=\"{}\">{}</code></li>", demangle(page->arena, functions.items[i]),
                 names.items[i]);
    if (count > names.count)
        PAGE_ADD(page, "<li class=\"soft\">{}</li>",
                 names.count ? PAGE_TEXT(page, "and %" PRIu64 " more", count - names.count)
                             : PAGE_TEXT(page, "%" PRIu64, count));
    PAGE_ADD(page, "</ul></dd>");
}

static void add_causes(struct page *page, const struct missing_codes *all, bool probes)
{
    for (size_t i = 0; i < all->causes.count; i++) {
        const struct missing_code *cause = all->causes.items[i];

        if (cause->probe != probes)
            continue;
        PAGE_ADD(page, "<div class=\"card {}\"><h3><code>{}</code></h3>", probes ? "" : "failed",
                 missing_code_place(cause));
        if (!probes)
            PAGE_ADD(page, "<p>{}</p>", cause->reason);
        PAGE_ADD(page, "<dl><dt>holds</dt><dd>{}</dd><dt>needs</dt><dd>{}</dd><dt>calls</dt><dd>{}</dd>",
                 missing_code_holds_text(page->arena, cause), cause->needs,
                 missing_code_calls_text(page->arena, cause));
        add_kernels(page, "asked for", cause->wanted, cause->wanted.count);
        add_kernels(page, "kernels", cause->kernels, cause->kernel_count);
        PAGE_ADD(page, "</dl></div>\n");
    }
}

static void add_missing_code(struct page *page, const struct missing_codes *all)
{
    const size_t probes = missing_code_count(all, true);

    if (!all->causes.count)
        return;
    PAGE_ADD(page, "<section id=\"no-code\"><h2>Calls that failed for want of code</h2>\n");
    add_causes(page, all, false);
    if (probes) {
        PAGE_ADD(page,
                 "<details><summary>Harmless ({}): libraries that probe by design, and keep the modules that "
                 "load</summary>",
                 PAGE_TEXT(page, "%zu", probes));
        add_causes(page, all, true);
        PAGE_ADD(page, "</details>");
    }
    PAGE_ADD(page, "</section>\n");
}

static void add_tile(struct page *page, const char *id, const char *class, size_t count, const char *what)
{
    if (count)
        PAGE_ADD(page, "<a href=\"#{}\"><b class=\"{}\">{}</b>{}</a>", id, class, PAGE_TEXT(page, "%zu", count), what);
}

static void add_overview(struct page *page, const struct report *report, const struct event_rows *events)
{
    const replay_row_list *replays = &report->log.replays.summaries;
    size_t compared = 0, standings[REPLAY_WRONG + 1] = {0};

    for (size_t i = 0; i < report->rankings.count; i++)
        compared += report->rankings.items[i]->results.count;
    for (size_t i = 0; i < replays->count; i++)
        standings[replay_standing(&replays->items[i])]++;
    PAGE_ADD(page, "<nav>");
    add_tile(page, "no-code", "bad", missing_code_count(&report->log.missing, false), "lacking code");
    add_tile(page, "refusals", "bad", events->troubles.count, "refused or missed");
    add_tile(page, "profile", "neutral", report->profile.count, "in the profile");
    add_tile(page, "ab", "neutral", compared, "under A/B");
    add_tile(page, "replays", "good", standings[REPLAY_RIGHT], "right in replay");
    add_tile(page, "replays", "doubtful", standings[REPLAY_UNPROVEN], "unproven in replay");
    add_tile(page, "replays", "bad", standings[REPLAY_WRONG], "wrong in replay");
    PAGE_ADD(page, "</nav>\n");
}

static void add_header(struct page *page, const struct event_log *log)
{
    const char *programs = text_join(page->arena, &log->programs, NAMES_IN_THE_HEADER);

    page_begin(page, programs[0] ? PAGE_TEXT(page, "cubinshim report: %s", programs) : "cubinshim report");
    PAGE_ADD(page, "<h1>cubinshim report</h1>\n<p class=\"soft\">");
    if (programs[0])
        PAGE_ADD(page, "<code>{}</code>: ", programs);
    if (log->processes || !log->replays.summaries.count)
        PAGE_ADD(page, "{}", count_text(page->arena, log->processes, "process", "processes"));
    if (log->hosts.count)
        PAGE_ADD(page, " on {}", text_join(page->arena, &log->hosts, NAMES_IN_THE_HEADER));
    PAGE_ADD(page, "</p>\n");
}

struct span report_as_html(const struct report *report)
{
    const struct event_log *log = &report->log;
    const struct event_rows events = sort_events(report->arena, log);
    struct page page = {.arena = report->arena};

    add_header(&page, log);
    add_overview(&page, report, &events);
    add_missing_code(&page, &log->missing);
    add_events(&page, "refusals", "Refusals and other troubles", &events.troubles);
    if (report->profile.count)
        html_profile(&page, &report->profile);
    if (report->rankings.count)
        html_comparisons(&page, &report->rankings, &log->replays);
    if (log->replays.summaries.count)
        html_replays(&page, &log->replays);
    add_events(&page, "changes", "Changes and records", &events.others);
    PAGE_ADD(&page, "<p class=\"soft\"><br>Written by cubinshim " CUBINSHIM_VERSION ".</p>\n</body>\n</html>\n");
    return buffer_span(page.html);
}

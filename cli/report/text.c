#include "base/output.h"
#include "code/filter.h"
#include "report/report.h"
#include "report/timing_tables.h"
#include "report/wrap.h"
#include "timing/profile_table.h"
#include "timing/wording.h"

#include <inttypes.h>

#define MOST_QUIET_FUNCTIONS 20u
#define KERNELS_LISTED 5u
#define LABEL_FORMAT "  %-10s "
/* The columns that the rest of a line may take. */
#define BESIDE_A_FILE 32u /* in a replay's row */
#define BESIDE_A_NAME 28u

struct printer {
    struct arena *arena;
    const struct text_style *style;
    bool has_printed;
};

static const enum colour tone_colours[] = {
    [TONE_NEUTRAL] = PLAIN, [TONE_GOOD] = GREEN, [TONE_DOUBTFUL] = YELLOW, [TONE_BAD] = RED};

static void print_prose(const struct printer *p, enum colour colour, const char *lead, const char *text, size_t indent)
{
    print_wrapped(p->arena, colour, lead, text, indent, p->style->wraps_reasons ? p->style->width : SIZE_MAX);
}

static void print_labelled(const struct printer *p, const char *label, const char *text)
{
    const char *lead = arena_printf(p->arena, LABEL_FORMAT, label);

    print_prose(p, PLAIN, lead, text, strlen(lead));
}

static void begin_section(struct printer *p, const char *heading)
{
    if (p->has_printed)
        putchar('\n');
    p->has_printed = true;
    print_prose(p, PLAIN, "", heading, 2);
}

static text_list names_of(const struct printer *p, const text_list *functions)
{
    text_list names = {0};

    if (!p->style->full_names)
        return short_names(p->arena, functions, p->style->width - BESIDE_A_NAME);
    for (size_t i = 0; i < functions->count; i++)
        LIST_PUSH(p->arena, names, demangle(p->arena, functions->items[i]));
    return names;
}

static void print_happening(const struct printer *p, const struct happening *h)
{
    const struct phrase phrase = happening_phrase(h);
    const char *text =
        arena_printf(p->arena, "%s%s%s, %s%s%s", h->file ? h->file : "", h->file ? ": " : "", phrase.words,
                     happening_count_text(p->arena, h), h->reason ? ": " : "", h->reason ? h->reason : "");

    print_prose(p, tone_colours[phrase.tone], "  ", text, 4);
}

static void print_functions(struct printer *p, const struct event_log *log)
{
    text_list listed = {0};
    size_t quiet = 0;

    for (size_t i = 0; i < log->functions.count; i++)
        quiet += !log->functions.items[i]->happenings.count;

    const bool all = p->style->all || quiet <= MOST_QUIET_FUNCTIONS;
    for (size_t i = 0; i < log->functions.count; i++)
        if (all || log->functions.items[i]->happenings.count)
            LIST_PUSH(p->arena, listed, log->functions.items[i]->function);

    const text_list names = names_of(p, &listed);
    begin_section(p, arena_printf(p->arena, "%s, %s", count_text(p->arena, log->processes, "process", "processes"),
                                  count_text(p->arena, log->functions.count, "function", "functions")));
    for (size_t i = 0; i < listed.count; i++) {
        const struct function_history *history = table_get(&log->histories, span_of_text(listed.items[i]));

        print_line("%s: loaded %" PRIu64 "x", names.items[i], history->loads);
        for (size_t j = 0; j < history->happenings.count; j++)
            print_happening(p, history->happenings.items[j]);
    }
    if (!all)
        print_line("%zu more were loaded unchanged; --all lists them", quiet);
    if (log->others.count)
        print_line("Other events:");
    for (size_t i = 0; i < log->others.count; i++)
        print_happening(p, log->others.items[i]);
}

/* `count` may be more than there are names. */
static void print_kernels(const struct printer *p, const char *label, text_list functions, uint64_t count)
{
    const size_t named = functions.count;

    functions.count = p->style->all ? named : min64(named, KERNELS_LISTED);

    const text_list names = names_of(p, &functions);
    for (size_t i = 0; i < names.count; i++)
        print_line(LABEL_FORMAT "%s", i ? "" : label, names.items[i]);
    if (count <= names.count)
        return;

    const char *lister = count > named ? "`cubinshim inspect`" : "--all";
    if (names.count)
        print_line(LABEL_FORMAT "and %" PRIu64 " more; %s lists them", "", count - names.count, lister);
    else
        print_line(LABEL_FORMAT "%" PRIu64 "; %s lists them", label, count, lister);
}

static void print_cause(const struct printer *p, const struct missing_code *cause)
{
    print_coloured(cause->probe ? PLAIN : RED, "%s", missing_code_place(cause));
    print_prose(p, PLAIN, "  ", missing_code_calls_text(p->arena, cause), 4);
    if (cause->probe && !p->style->all)
        return;
    print_labelled(p, "holds", missing_code_holds_text(p->arena, cause));
    print_labelled(p, "needs", cause->needs);
    print_kernels(p, "asked for", cause->wanted, cause->wanted.count);
    print_kernels(p, "kernels", cause->kernels, cause->kernel_count);
    if (!cause->probe)
        print_prose(p, PLAIN, "  ", cause->reason, 4);
}

static void print_missing_code(struct printer *p, const struct missing_codes *all, bool probes)
{
    if (missing_code_count(all, probes))
        begin_section(p, probes ? "Harmless: these libraries probe by design, and keep the modules that load:"
                                : "Calls that failed for want of code for the device:");
    for (size_t i = 0; i < all->causes.count; i++)
        if (all->causes.items[i]->probe == probes)
            print_cause(p, all->causes.items[i]);
}

static void print_profile(struct printer *p, const result_list *profile)
{
    const struct table_style style = {p->style->width, SIZE_MAX, p->style->full_names, demangle};
    const text_list lines = profile_table(p->arena, profile, &style);

    begin_section(p, arena_printf(p->arena, "Profile: %s", profile_summary(p->arena, profile)));
    for (size_t i = 0; i < lines.count; i++)
        print_line("%s", lines.items[i]);
}

static void print_comparisons(struct printer *p, const ranking_list *rankings, const struct replays *replays)
{
    const text_list functions = ranking_functions(p->arena, rankings), names = names_of(p, &functions);

    begin_section(p, "A/B, as the replacement's total time over the original's:");
    for (size_t i = 0; i < names.count; i++) {
        const struct ranking *ranking = rankings->items[i];
        const char *code = ranking->results.items[0]->code;

        if (i)
            putchar('\n');
        print_line("%s (code %s)", names.items[i], code ? code : "unknown");
        print_ranking(p->arena, ranking, p->style->width);
        for (size_t j = 0; j < ranking->results.count; j++)
            if (replays_found_wrong(replays, ranking->results.items[j]))
                print_coloured(RED, "%s was wrong in replay, whatever its speed", ranking->results.items[j]->file);
    }
}

static void print_replay(const struct printer *p, const struct replay_row *row, int width)
{
    static const enum colour colours[] = {[REPLAY_RIGHT] = GREEN, [REPLAY_UNPROVEN] = YELLOW, [REPLAY_WRONG] = RED};
    const char *times = replay_times_text(p->arena, row);
    const text_list notes = replay_notes(p->arena, row);
    const enum colour colour = colours[replay_standing(row)];
    const char *verdict =
        arena_printf(p->arena, "  %-*s  %-9s%s", width, row->file, row->verdict,
                     row->record && row->records
                         ? arena_printf(p->arena, "  on %" PRIu64 " of %" PRIu64, row->with_verdict, row->records)
                         : "");
    const char *speed =
        times[0] ? arena_printf(p->arena, "  %s, %s", judgement_brief(p->arena, &row->speed), times) : "";
    const bool fits = !speed[0] || strlen(verdict) + strlen(speed) <= p->style->width;

    print_coloured(colour, "%s%s", verdict, fits ? speed : "");
    if (!fits)
        print_coloured(colour, "    %s", speed);
    for (size_t i = 0; i < notes.count; i++)
        print_prose(p, PLAIN, "      ", notes.items[i], 8);
}

static void print_replays(struct printer *p, const replay_row_list *rows)
{
    text_list functions = {0};
    size_t width = 0;

    for (size_t i = 0; i < rows->count; i++) {
        LIST_PUSH(p->arena, functions, replay_function(&rows->items[i]));
        width = max64(width, strnlen(rows->items[i].file, p->style->width - BESIDE_A_FILE));
    }

    const text_list names = names_of(p, &functions);
    begin_section(p, "Replays, each with its worst verdict:");
    for (size_t i = 0; i < names.count; i++) {
        if (!i || !text_equal(functions.items[i], functions.items[i - 1]))
            print_line("%s", names.items[i]);
        print_replay(p, &rows->items[i], (int)width);
    }
}

void report_print_text(const struct report *report, const struct text_style *style)
{
    const struct event_log *log = &report->log;
    struct printer p = {report->arena, style, false};

    if (log->processes || !log->replays.summaries.count)
        print_functions(&p, log);
    print_missing_code(&p, &log->missing, false);
    print_missing_code(&p, &log->missing, true);
    if (report->profile.count)
        print_profile(&p, &report->profile);
    if (report->rankings.count)
        print_comparisons(&p, &report->rankings, &log->replays);
    if (log->replays.summaries.count)
        print_replays(&p, &log->replays.summaries);
}

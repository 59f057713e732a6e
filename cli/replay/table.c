#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "code/filter.h"
#include "replay/summary.h"
#include "timing/wording.h"

#define NAMES_LISTED 4

static const char *time_text(struct arena *arena, const struct summary *summary)
{
    const struct judgement judgement = judge_replay(&summary->times);
    const double launches = (double)summary->times.launches;

    if (!verdict_passes(summary->worst->verdict) || !(judgement.ratio > 0))
        return "";
    return arena_printf(arena, "  %s, %s -> %s", judgement_brief(arena, &judgement),
                        duration_text(arena, summary->times.totals.a / launches),
                        duration_text(arena, summary->times.totals.b / launches));
}

static void print_row(struct arena *arena, const struct summary *summary, int width)
{
    const enum verdict verdict = summary->worst->verdict;
    const struct recorded *on = summary->worst_on;
    size_t all = 0;

    for (enum verdict each = 0; each < VERDICTS; each++)
        all += summary->counts[each];
    print_coloured(verdict_passes(verdict) ? GREEN
                   : verdict < DIFFERS     ? YELLOW
                                           : RED,
                   "  %-*s  %-9s  %s%s", width, summary->candidate->file->name, verdict_names[verdict],
                   on ? arena_printf(arena, "on %zu of %zu", summary->counts[verdict], all) : "",
                   time_text(arena, summary));
    if (summary->worst->reason[0])
        print_line("      %s%s",
                   on ? arena_printf(arena, "%s (%s): ", path_base_name(on->path), shape_text(arena, &on->record.shape))
                      : "",
                   summary->worst->reason);
}

/* Once, however many files it holds for. */
static void say_of_kernels(struct arena *arena, struct table *said, const struct candidate *candidate, const char *what,
                           text_list functions)
{
    text_list names = {0};

    for (size_t i = 0; i < functions.count; i++)
        LIST_PUSH(arena, names, short_name(arena, functions.items[i]));

    const char *text = arena_printf(arena, "%s: %s", what, text_join(arena, &names, NAMES_LISTED));
    if (names.count && candidate->tried && table_add(arena, said, span_of_text(text)))
        print_message("%s %s", candidate->file->name, text);
}

static void say_unchecked_kernels(const struct replay *replay)
{
    struct table said = {0};

    for (size_t i = 0; i < replay->candidates.count; i++) {
        const struct candidate *c = &replay->candidates.items[i];

        say_of_kernels(replay->arena, &said, c, "also changes kernels of which there is no record",
                       candidate_unrecorded(replay, c));
        say_of_kernels(replay->arena, &said, c, "does not apply to other recorded code of these names", c->missed);
    }
}

void replay_print_table(const struct replay *replay, const summary_list *summaries)
{
    const char *heading = "";
    size_t width = 0;

    for (size_t i = 0; i < summaries->count; i++)
        width = max64(width, strlen(summaries->items[i].candidate->file->name));
    for (size_t i = 0; i < summaries->count; i++) {
        const char *function = summaries->items[i].function ? summaries->items[i].function : "(no recorded kernel)";

        if (!text_equal(function, heading))
            print_line("%s", short_name(replay->arena, heading = function));
        print_row(replay->arena, &summaries->items[i], (int)width);
    }
    say_unchecked_kernels(replay);
}

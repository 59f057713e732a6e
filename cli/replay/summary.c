#include "replay/summary.h"

#include "base/text.h"

#include <stdlib.h>

static void add_trial(struct summary *summary, const struct recorded *recorded, const struct finding *finding)
{
    if (!summary->worst || finding->verdict > summary->worst->verdict) {
        summary->worst = finding;
        summary->worst_on = recorded;
    }
    summary->counts[finding->verdict]++;
    estimate_add(&summary->times, &finding->times);
}

static struct summary summarise_untried(struct arena *arena, const struct candidate *candidate)
{
    struct finding *finding = ARENA_NEW(arena, struct finding, 1);
    struct summary summary = {.candidate = candidate};

    if (candidate->near_miss && !candidate->kernels.count)
        finding_set(finding, FAILED, "it is not applied: %s", candidate->near_miss);
    else
        finding_set(finding, UNCHECKED, "it changes no kernel of which there is a record");
    add_trial(&summary, NULL, finding);
    return summary;
}

static int compare_summaries(const void *first, const void *second)
{
    const struct summary *a = first, *b = second;
    const enum verdict verdicts[] = {verdict_passes(a->worst->verdict) ? IDENTICAL : a->worst->verdict,
                                     verdict_passes(b->worst->verdict) ? IDENTICAL : b->worst->verdict};
    const double ratios[] = {judge_replay(&a->times).ratio, judge_replay(&b->times).ratio};

    if (!a->function != !b->function)
        return !a->function - !b->function;
    if (a->function && !text_equal(a->function, b->function))
        return strcmp(a->function, b->function);
    if (verdicts[0] != verdicts[1])
        return verdicts[0] < verdicts[1] ? -1 : 1;
    if (verdicts[0] == IDENTICAL && ratios[0] != ratios[1])
        return ratios[0] < ratios[1] ? -1 : 1;
    return strverscmp(a->candidate->file->name, b->candidate->file->name);
}

summary_list replay_summarise(const struct replay *replay)
{
    struct arena *arena = replay->arena;
    summary_list summaries = {0};
    struct table positions = {0};

    for (const struct recorded *r = replay->records.items; r && r < replay->records.items + replay->records.count; r++)
        for (const struct trial *t = r->trials.items; t && t < r->trials.items + r->trials.count; t++) {
            void **position =
                table_slot(arena, &positions,
                           span_of_text(arena_printf(arena, "%s/%s", t->candidate->file->name, r->record.function)));

            if (!*position) {
                LIST_PUSH(arena, summaries, (struct summary){t->candidate, .function = r->record.function});
                *position = (void *)summaries.count;
            }
            add_trial(&summaries.items[(size_t)*position - 1], r, &t->finding);
        }
    for (size_t i = 0; i < replay->candidates.count; i++)
        if (!replay->candidates.items[i].tried)
            LIST_PUSH(arena, summaries, summarise_untried(arena, &replay->candidates.items[i]));
    if (summaries.count)
        qsort(summaries.items, summaries.count, sizeof *summaries.items, compare_summaries);
    return summaries;
}

text_list candidate_unrecorded(const struct replay *replay, const struct candidate *candidate)
{
    text_list unrecorded = {0};

    for (size_t i = 0; i < candidate->kernels.count; i++) {
        size_t at = 0;

        while (at < replay->records.count &&
               !text_equal(replay->records.items[at].record.function, candidate->kernels.items[i]))
            at++;
        if (at == replay->records.count)
            LIST_PUSH(replay->arena, unrecorded, candidate->kernels.items[i]);
    }
    return unrecorded;
}

/* Turns what became of a file into the plan's outcomes. */
#include "rules/matches.h"

static void report(struct arena *arena, struct plan *plan, const struct match *match, struct outcome outcome)
{
    outcome.file = arena_strdup(arena, match->rule->replacement->name);
    outcome.file_hash = match->rule->replacement->hash;
    outcome.function = outcome.function ? arena_strdup(arena, outcome.function) : NULL;
    outcome.reason = outcome.reason ? arena_strdup(arena, outcome.reason) : NULL;
    outcome_keep_variables(arena, &outcome);
    LIST_PUSH(arena, plan->outcomes, outcome);
    plan->refused |= outcome.kind == OUTCOME_REFUSED;
}

static struct outcome outcome_of_failure(const struct planner *p, const struct match *match, const struct site *site)
{
    const struct selection *selection = &match->selections[site - p->sites.items];
    const struct donor *donor = selection->donor;
    struct outcome outcome = {.kind = match->refused_at ? OUTCOME_REFUSED : OUTCOME_MISSED,
                              .function = selection->function,
                              .arch = site_shown_arch(site),
                              .reason = selection->reason,
                              .recompiling_may_help = match->recompiling_may_help};

    if (!site->device || !donor)
        return outcome;

    const bool has_ptx = donor->ptx.text.data;
    const bool built_for_other_code = !match->refused_at && selection->other_code && donor->note;
    outcome.outdated = built_for_other_code && !has_ptx;
    if (outcome.outdated)
        outcome.reason = "the program runs it from PTX, and the file was built against other code or by an earlier "
                         "release, so it must be built again; " BUILD_AGAINST_A_DUMP;
    else if (built_for_other_code)
        outcome.reason = "the program runs it from other PTX than the file was built against; " BUILD_AGAINST_A_DUMP;
    else if (match->refused_at && !has_ptx)
        outcome.reason = arena_printf(p->arena, "%s. The program runs it from PTX: for code from the same compiler, %s",
                                      selection->reason, BUILD_AGAINST_A_DUMP);
    return outcome;
}

void match_report(struct arena *arena, const struct planner *p, const struct match *match, struct plan *plan)
{
    const struct site *site = match->refused_at;

    if (match_is_redirected(p, match)) {
        plan->needs_redirection = true;
        return;
    }
    for (size_t i = 0; !site && i < match->splices.count; i++)
        report(arena, plan, match, match->splices.items[i]);
    for (size_t i = 0; !site && !match->splices.count && i < p->sites.count; i++)
        if (match->selections[i].verdict == VERDICT_MISSED)
            site = &p->sites.items[i];
    if (site)
        report(arena, plan, match, outcome_of_failure(p, match, site));
}

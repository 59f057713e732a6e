/* scan names -> match -> splice -> write */
#include "rules/plan.h"

#include "cubin/names.h"
#include "cubin/write.h"
#include "fatbin/scan.h"
#include "rules/namesakes.h"
#include "rules/select.h"
#include "rules/sites.h"
#include "splice/constant_places.h"

#define BUILD_AGAINST_A_DUMP "run it with --dump DIR, and make the file with `cubinshim build --against DIR`"

/* A rule with a name in the image. */
struct match {
    const struct rule *rule;
    struct selection *selections; /* by site */
    const struct site *refused_at;
    bool recompiling_may_help;
    bool moved_first; /* it did not fit after the other files, and now goes before them */
    outcome_list splices;
};

struct planner {
    struct arena *arena; /* released when the plan is made */
    const struct image *image;
    const struct rules *rules;
    const struct plan_host *host;
    site_list sites;
    LIST(struct match) matches;
    struct table matched; /* rules, by address */
    struct error *err;
};

static void add_match(struct planner *p, uint32_t position)
{
    const struct rule *rule = &p->rules->list.items[position];

    if (table_add(p->arena, &p->matched, span_of(&rule->replacement, sizeof(const struct replacement *))))
        LIST_PUSH(p->arena, p->matches,
                  (struct match){.rule = rule, .selections = ARENA_NEW(p->arena, struct selection, p->sites.count)});
}

static bool scan_site(struct planner *p, struct site *site, bool finds_matches)
{
    struct arena *scratch = arena_child(p->arena);
    text_list names = {0};

    site->scanned = true;
    for (size_t i = 0; i < site->sources.count; i++)
        if (!entry_function_names(scratch, site->sources.items[i], p->rules->wants_copies, &names, p->err))
            return false;
    for (size_t i = 0; i < names.count; i++) {
        const char *key = name_key(scratch, names.items[i]);
        const id_list *positions = table_get(&p->rules->by_key, span_of_text(key));

        /* A copy stands for its original, so that the user learns why that cannot be replaced. */
        const char *original = positions ? NULL : name_copied_from(scratch, names.items[i]);
        if (original)
            positions = table_get(&p->rules->by_key, span_of_text(name_key(scratch, original)));
        if (finds_matches && p->host->saw_function && key[0] != '$')
            p->host->saw_function(p->host->context, names.items[i], key);
        if (positions)
            LIST_PUSH(p->arena, site->names, arena_strdup(p->arena, names.items[i]));
        for (size_t j = 0; positions && finds_matches && j < positions->count; j++)
            add_match(p, positions->items[j]);
    }
    arena_release(scratch);
    return true;
}

static bool find_matches(struct planner *p)
{
    for (size_t i = 0; i < p->sites.count; i++)
        if ((p->sites.items[i].runs || !p->host->device_count) && !scan_site(p, &p->sites.items[i], true))
            return false;
    /* A user who names the image also wants to know why a function is not in it. */
    for (uint32_t position = 0; p->host->pinned && position < p->rules->list.count; position++)
        add_match(p, position);
    return true;
}

static bool match_site(struct planner *p, struct match *match, size_t index)
{
    const struct replacement *replacement = match->rule->replacement;
    struct site *site = &p->sites.items[index];
    struct selection *selection = &match->selections[index];
    const bool may_fit = site_may_take(site, replacement);
    const struct donor *donor = NULL;
    struct error err;

    if (may_fit && !site->scanned && !scan_site(p, site, false))
        return false;
    selection->function = rule_first_namesake(p->arena, match->rule, &site->names, site, p->host);
    if (!site->names.count && !p->host->pinned)
        return true;

    const struct cubin *cubin = may_fit ? site_cubin(p->arena, site, p->host) : NULL;
    if (cubin && !site_donor(p->arena, site, p->host, replacement, &donor, &err)) {
        selection->reason = arena_strdup(p->arena, err.text);
        selection->verdict = selection->function ? VERDICT_REFUSED : VERDICT_UNRELATED;
    } else if (donor) {
        *selection = select_functions(p->arena, match->rule, donor, site, p->rules, p->host);
    } else if (selection->function) {
        selection->reason = replacement->problem ? replacement->problem : may_fit ? site->unavailable : NULL;
        selection->verdict = selection->reason ? VERDICT_REFUSED : VERDICT_OTHER_ARCH;
    }
    if (selection->verdict == VERDICT_REFUSED && !match->refused_at)
        match->refused_at = site;
    return true;
}

/* Other entries are patched too, but not where the file is for none of the code that runs. */
static void drop_idle_selections(const struct planner *p, struct match *match)
{
    for (size_t i = 0; i < p->sites.count; i++)
        if (p->sites.items[i].runs && match->selections[i].verdict > VERDICT_MISSED)
            return;
    for (size_t i = 0; p->host->device_count && i < p->sites.count; i++)
        if (!p->sites.items[i].runs)
            match->selections[i].verdict = VERDICT_UNRELATED;
}

static void refuse_match(struct planner *p, struct match *match, size_t index, const char *function, const char *reason)
{
    if (match->refused_at)
        return;
    match->refused_at = &p->sites.items[index];
    match->selections[index].function = function;
    match->selections[index].reason = arena_strdup(p->arena, reason);
}

static bool has_verdict(const struct planner *p, const struct match *match, enum verdict verdict)
{
    for (size_t i = 0; i < p->sites.count; i++)
        if (match->selections[i].verdict == verdict)
            return true;
    return false;
}

static bool is_active(const struct match *match, size_t site)
{
    return !match->refused_at && match->selections[site].verdict == VERDICT_SELECTED;
}

/* Whether a file for that site's architecture replaces a function that `match` has too. */
static bool is_supplied(struct planner *p, const struct match *match, size_t site)
{
    for (size_t i = 0; i < p->matches.count; i++) {
        const struct selection *other = &p->matches.items[i].selections[site];
        text_list names = {0};

        for (size_t j = 0; is_active(&p->matches.items[i], site) && j < other->pairs.count; j++)
            LIST_PUSH(p->arena, names, function_at(p->sites.items[site].cubin, other->pairs.items[j].target)->name);
        if (names.count && rule_first_namesake(p->arena, match->rule, &names, &p->sites.items[site], p->host))
            return true;
    }
    return false;
}

/* Every device must run the new code, or none. Returns whether it refused the file. */
static bool check_architectures(struct planner *p, struct match *match)
{
    const bool selected = has_verdict(p, match, VERDICT_SELECTED);

    if (match->refused_at || (!selected && has_verdict(p, match, VERDICT_MISSED)))
        return false;
    for (size_t i = 0; i < p->sites.count; i++) {
        const struct site *site = &p->sites.items[i];
        const struct arch_name wanted = arch_name(site->arch);

        if (match->selections[i].verdict != VERDICT_OTHER_ARCH ||
            !(site->runs || (!p->host->device_count && !selected)) || is_supplied(p, match, i))
            continue;

        const char *built_for = replacement_architectures(p->arena, match->rule->replacement);
        refuse_match(p, match, i, match->selections[i].function,
                     site->device
                         ? arena_printf(p->arena, "built for %s, but the program compiles its PTX to sm_%u code; %s",
                                        built_for, site->arch.sm, BUILD_AGAINST_A_DUMP)
                         : arena_printf(p->arena, "built for %s, but the program loads %s code; rebuild with -arch=%s",
                                        built_for, wanted.text, wanted.text));
        return true;
    }
    return false;
}

struct claim {
    struct match *match;
    uint32_t donor_function;
};

static bool same_body(struct planner *p, const struct selection *a, uint32_t a_function, const struct selection *b,
                      uint32_t b_function)
{
    struct cubin *first = cubin_clone(p->arena, a->donor->cubin, 0);

    cubin_index_names(first);

    struct pairing pairing = pairing_begin(p->arena, first, b->donor->cubin);
    return pairing_namesake(&pairing, b_function) == a_function &&
           pairing_compare(&pairing, b_function)->likeness != LIKENESS_CHANGED;
}

static void check_conflicts(struct planner *p, size_t index)
{
    const struct cubin *cubin = p->sites.items[index].cubin;
    struct claim *claims = cubin ? ARENA_NEW(p->arena, struct claim, cubin->functions.count) : NULL;

    for (size_t i = 0; claims && i < p->matches.count; i++) {
        struct match *match = &p->matches.items[i];
        const struct selection *selection = &match->selections[index];

        for (size_t j = 0; selection->verdict == VERDICT_SELECTED && !selection->control && j < selection->pairs.count;
             j++) {
            const struct splice_pair *pair = &selection->pairs.items[j];
            struct claim *claim = &claims[pair->target];

            if (!claim->match)
                *claim = (struct claim){match, pair->donor};
            if (claim->match == match ||
                same_body(p, &claim->match->selections[index], claim->donor_function, selection, pair->donor))
                continue;

            const char *reason = arena_printf(p->arena, "%s and %s have different new bodies for it; keep one",
                                              claim->match->rule->replacement->name, match->rule->replacement->name);
            refuse_match(p, claim->match, index, function_at(cubin, pair->target)->name, reason);
            refuse_match(p, match, index, function_at(cubin, pair->target)->name, reason);
        }
    }
}

/* The driver's `a` on what it compiles is no choice of the user's. */
static struct arch shown_arch(const struct site *site)
{
    return site->device ? (struct arch){site->arch.sm, '\0'} : site->arch;
}

/* A file whose offsets cannot be changed may still fit if the others make way for it. */
static void move_first(struct planner *p, struct match *match)
{
    struct match moved = *match;

    moved.moved_first = true;
    memmove(p->matches.items + 1, p->matches.items, (size_t)(match - p->matches.items) * sizeof *match);
    p->matches.items[0] = moved;
}

static bool padding_would_help(const struct pairing *pairing, const struct cubin *result,
                               const struct splice_pair *pairs, size_t count)
{
    const struct cubin *donor = pairing->donor;

    for (size_t i = 0; !cubin_is_relocatable(donor) && i < count; i++)
        if (!span_equal(function_code(result, function_at(result, pairs[i].target)),
                        function_code(donor, function_at(donor, pairs[i].donor))))
            return true;
    /* Where it replaces every function, no other file can come beside it. */
    return count + 1 < pairing->target->functions.count && !new_constants_can_move(pairing);
}

/* A second file goes into the first one's result, which is read afresh: its functions may have other ids there. */
static bool splice_match(struct planner *p, struct match *match, size_t index)
{
    struct site *site = &p->sites.items[index];
    const struct selection *selection = &match->selections[index];
    const size_t count = selection->pairs.count;
    struct splice_pair *pairs = arena_copy(p->arena, span_of(selection->pairs.items, count * sizeof *pairs));
    struct cubin *target = site->cubin, *result = NULL;
    struct pairing pairing = {0};
    size_t culprit = count;
    struct error err = {0};
    bool ok = true;

    if (site->spliced.data && (ok = (target = cubin_read(p->arena, site->spliced, &err)))) {
        cubin_index_names(target);
        for (size_t i = 0; ok && i < count; i++) {
            pairs[i].target = symbol_function(target, function_at(site->cubin, pairs[i].target)->symbol);
            ok = pairs[i].target || refuse(&err, "another replacement has removed its last caller");
        }
    }
    if (ok) {
        pairing = pairing_begin(p->arena, target, selection->donor->cubin);
        result = splice_functions(&pairing, pairs, count, &culprit, &err);
    }
    if (result && cubin_write(p->arena, result, &site->spliced, &err)) {
        const struct outcome common = {
            .arch = shown_arch(site),
            .new_variables = outcome_new_variables(p->arena, site->cubin, selection->donor->cubin, result),
            .control = selection->control,
            .independent = selection->independent,
            .from_ptx = site->device,
            .padding_would_help = p->host->can_pad && padding_would_help(&pairing, result, pairs, count),
            .idle = p->host->device_count && !site->runs};

        outcomes_add_splices(p->arena, &match->splices, common, target, result, pairs, count);
        return true;
    }
    if (err.recompile_advice && site->spliced.data && !match->moved_first) {
        move_first(p, match);
        return false;
    }
    match->recompiling_may_help = err.recompile_advice;
    if (err.recompile_advice)
        error_add_way_out(&err, way_out_for(site, selection->donor, &err));
    culprit = count == 1 ? 0 : culprit;
    refuse_match(p, match, index,
                 culprit < count ? function_at(site->cubin, selection->pairs.items[culprit].target)->name : NULL,
                 err.text);
    return false;
}

/* False if a file was refused or moved on the way, since what it did to other sites must then be undone. */
static bool splice_sites(struct planner *p)
{
    for (size_t i = 0; i < p->matches.count; i++) {
        p->matches.items[i].splices.count = 0;
        if (check_architectures(p, &p->matches.items[i]))
            return false;
    }
    for (size_t index = 0; index < p->sites.count; index++) {
        p->sites.items[index].spliced = span_of(NULL, 0);
        for (size_t i = 0; i < p->matches.count; i++)
            if (is_active(&p->matches.items[i], index) && !splice_match(p, &p->matches.items[i], index))
                return false;
    }
    return true;
}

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
                              .arch = shown_arch(site),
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

static void report_match(struct arena *arena, const struct planner *p, const struct match *match, struct plan *plan)
{
    const struct site *site = match->refused_at;

    for (size_t i = 0; !site && i < match->splices.count; i++)
        report(arena, plan, match, match->splices.items[i]);
    for (size_t i = 0; !site && !match->splices.count && i < p->sites.count; i++)
        if (match->selections[i].verdict == VERDICT_MISSED)
            site = &p->sites.items[i];
    if (site)
        report(arena, plan, match, outcome_of_failure(p, match, site));
}

/* An image that becomes a bare cubin serves one kind of device. */
static bool check_one_kind(const struct planner *p, struct error *err)
{
    return (p->image->kind == IMAGE_FATBIN && !p->image->ptx_forced) || p->sites.count == 1 ||
           refuse(err, "the program loads bare or forced PTX for devices of several architectures; make one kind "
                       "visible with CUDA_VISIBLE_DEVICES");
}

static void write_image(struct arena *arena, struct planner *p, struct plan *plan)
{
    change_list changes = {0};
    struct error err;

    for (size_t i = 0; i < p->sites.count; i++)
        if (p->sites.items[i].spliced.data)
            LIST_PUSH(p->arena, changes, (struct entry_change){p->sites.items[i].entry, p->sites.items[i].spliced});
    if (changes.count && p->image->kind == IMAGE_CUBIN) {
        plan->image = arena_take(arena, p->arena, changes.items[0].cubin);
        return;
    }
    if (!changes.count || (check_one_kind(p, &err) && image_rewrite(arena, p->image, &changes, &plan->image, &err)))
        return;
    plan->image = span_of(NULL, 0);
    for (size_t i = 0; i < p->matches.count; i++)
        if (p->matches.items[i].splices.count)
            refuse_match(p, &p->matches.items[i], 0, NULL, err.text);
}

bool plan_image(struct arena *arena, const struct image *image, const struct rules *rules, const struct plan_host *host,
                struct plan *plan, struct error *err)
{
    struct planner p = {.arena = arena_child(arena), .image = image, .rules = rules, .host = host, .err = err};

    *plan = (struct plan){0};
    p.sites = sites_find(p.arena, image, host);
    if (!find_matches(&p))
        return false;
    plan->hit = p.matches.count > 0;
    for (size_t index = 0; index < p.sites.count; index++) {
        for (size_t i = 0; i < p.matches.count; i++)
            if (!match_site(&p, &p.matches.items[i], index))
                return false;
        check_conflicts(&p, index);
    }
    for (size_t i = 0; i < p.matches.count; i++)
        drop_idle_selections(&p, &p.matches.items[i]);
    while (!splice_sites(&p))
        continue;
    write_image(arena, &p, plan);
    for (size_t i = 0; i < p.matches.count; i++)
        report_match(arena, &p, &p.matches.items[i], plan);
    arena_release(p.arena);
    return true;
}

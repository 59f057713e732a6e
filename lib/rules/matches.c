#include "rules/matches.h"

#include "cubin/names.h"
#include "fatbin/scan.h"
#include "rules/namesakes.h"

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

static bool scan_sites(struct planner *p)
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
        selection->reason = replacement->problem;
        if (!selection->reason && may_fit)
            selection->reason = site->unavailable;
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

void match_refuse(struct planner *p, struct match *match, size_t index, const char *function, const char *reason)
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

/* Whether a file for that site's architecture replaces a function that `match` has too. */
static bool is_supplied(struct planner *p, const struct match *match, size_t site)
{
    if (p->host->apart || match_has_shape(p, match))
        return false;
    for (size_t i = 0; i < p->matches.count; i++) {
        const struct selection *other = &p->matches.items[i].selections[site];
        text_list names = {0};

        for (size_t j = 0; match_is_active(&p->matches.items[i], site) && !other->shaped && j < other->pairs.count; j++)
            LIST_PUSH(p->arena, names, function_at(p->sites.items[site].cubin, other->pairs.items[j].target)->name);
        if (names.count && rule_first_namesake(p->arena, match->rule, &names, &p->sites.items[site], p->host))
            return true;
    }
    return false;
}

bool match_check_architectures(struct planner *p, struct match *match)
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
        match_refuse(p, match, i, match->selections[i].function,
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
            if (claim->match == match)
                continue;

            const struct selection *first = &claim->match->selections[index];
            const bool alike = same_body(p, first, claim->donor_function, selection, pair->donor);
            if (alike && own_shape_equal(&first->shapes[claim->donor_function], &selection->shapes[pair->donor]))
                continue;

            const char *reason =
                arena_printf(p->arena, "%s and %s have different %s for it; keep one, or compare them with --ab",
                             claim->match->rule->replacement->name, match->rule->replacement->name,
                             alike ? "launch shapes" : "new bodies");
            match_refuse(p, claim->match, index, function_at(cubin, pair->target)->name, reason);
            match_refuse(p, match, index, function_at(cubin, pair->target)->name, reason);
        }
    }
}

bool matches_find(struct planner *p)
{
    if (!scan_sites(p))
        return false;
    for (size_t index = 0; index < p->sites.count; index++) {
        for (size_t i = 0; i < p->matches.count; i++)
            if (!match_site(p, &p->matches.items[i], index))
                return false;
        if (!p->host->apart)
            check_conflicts(p, index);
    }
    for (size_t i = 0; i < p->matches.count; i++) {
        drop_idle_selections(p, &p->matches.items[i]);
        match_check_shapes(p, &p->matches.items[i]);
    }
    return true;
}

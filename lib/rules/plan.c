/* Matches the rules against the image's names, splices each file that applies, and writes the result. */
#include "rules/plan.h"

#include "base/large_pages.h"
#include "cubin/names.h"
#include "cubin/renumber.h"
#include "cubin/write.h"
#include "rules/matches.h"
#include "splice/constant_places.h"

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

/*
 * A second file goes into the first one's result. That is connected afresh, so `pairs` get the ids that their functions
 * have there.
 */
static bool target_last_result(struct arena *arena, const struct site *site, struct splice_pair *pairs, size_t count,
                               struct cubin **target, struct error *err)
{
    *target = cubin_reconnect(arena, site->spliced, err);
    if (!*target)
        return false;
    cubin_index_names(*target);
    for (size_t i = 0; i < count; i++) {
        pairs[i].target = symbol_function(*target, function_at(site->cubin, pairs[i].target)->symbol);
        if (!pairs[i].target)
            return refuse(err, "another replacement has removed its last caller");
    }
    return true;
}

/* Makes `result` the site's cubin, and notes the outcomes. False if the file is refused after all. */
static bool accept_splice(struct planner *p, struct match *match, size_t index, const struct pairing *pairing,
                          const struct splice_pair *pairs, const struct cubin *result)
{
    struct site *site = &p->sites.items[index];
    const struct selection *selection = &match->selections[index];
    const size_t count = selection->pairs.count, first = match->splices.count;
    const struct outcome common = {
        .arch = site_shown_arch(site),
        .new_variables = outcome_new_variables(p->arena, site->cubin, selection->donor->cubin, result),
        .control = selection->control,
        .independent = selection->independent,
        .from_ptx = site->device,
        .padding_would_help = p->host->can_pad && padding_would_help(pairing, result, pairs, count),
        .idle = p->host->device_count && !site->runs};

    site->spliced = result;
    outcomes_add_splices(p->arena, &match->splices, common, pairing->target, result, pairs, count);
    for (size_t i = 0; i < count; i++)
        match->splices.items[first + i].shape = selection->shapes[pairs[i].donor];
    return match_check_second_module(p, match, index, first);
}

/* `culprit` is the pair at fault, or their count if no single one is. */
static void refuse_splice(struct planner *p, struct match *match, size_t index, size_t culprit, struct error *err)
{
    const struct site *site = &p->sites.items[index];
    const struct selection *selection = &match->selections[index];
    const char *function = NULL;

    match->recompiling_may_help = err->recompile_advice;
    if (err->recompile_advice)
        error_add_way_out(err, way_out_for(site, selection->donor, err));
    if (selection->pairs.count == 1)
        culprit = 0;
    if (culprit < selection->pairs.count)
        function = function_at(site->cubin, selection->pairs.items[culprit].target)->name;
    match_refuse(p, match, index, function, err->text);
}

/* Splices one file at the site `index`. False if it is refused, or moved before the others for another try. */
static bool splice_match(struct planner *p, struct match *match, size_t index)
{
    const struct site *site = &p->sites.items[index];
    const struct selection *selection = &match->selections[index];
    const size_t count = selection->pairs.count;
    struct splice_pair *pairs = arena_copy(p->arena, span_of(selection->pairs.items, count * sizeof *pairs));
    size_t culprit = count;
    struct error err = {0};
    struct cubin *target = site->cubin;

    if (!site->spliced || target_last_result(p->arena, site, pairs, count, &target, &err)) {
        struct pairing pairing = pairing_begin(p->arena, target, selection->donor->cubin);
        const struct cubin *result = splice_functions(&pairing, pairs, count, &culprit, &err);

        if (result && match_check_blocks(selection, pairs, target, result, &culprit, &err) &&
            cubin_lay_out(p->arena, result, &(struct layout){0}, &err))
            return accept_splice(p, match, index, &pairing, pairs, result);
    }
    if (err.recompile_advice && site->spliced && !match->moved_first)
        move_first(p, match);
    else
        refuse_splice(p, match, index, culprit, &err);
    return false;
}

/* False if a file was refused or moved on the way, since what it did to other sites must then be undone. */
static bool splice_sites(struct planner *p)
{
    for (size_t i = 0; i < p->matches.count; i++) {
        p->matches.items[i].splices.count = 0;
        if (match_check_architectures(p, &p->matches.items[i]))
            return false;
    }
    for (size_t index = 0; index < p->sites.count; index++) {
        p->sites.items[index].spliced = NULL;
        for (size_t i = 0; i < p->matches.count; i++)
            if (match_is_spliced_at(p, &p->matches.items[i], index) && !splice_match(p, &p->matches.items[i], index))
                return false;
    }
    return true;
}

/* An image that becomes a bare cubin serves one kind of device. */
static bool check_one_kind(const struct planner *p, struct error *err)
{
    return (p->image->kind == IMAGE_FATBIN && !p->image->ptx_forced) || p->sites.count == 1 ||
           refuse(err, "the program loads bare or forced PTX for devices of several architectures; make one kind "
                       "visible with CUDA_VISIBLE_DEVICES");
}

static void splice_alone(struct planner *p, struct match *match)
{
    struct error err;

    match->alone = ARENA_NEW(p->arena, const struct cubin *, p->sites.count);
    match_check_architectures(p, match);
    for (size_t index = 0; index < p->sites.count; index++) {
        struct site *site = &p->sites.items[index];

        if (match_is_spliced_at(p, match, index) && splice_match(p, match, index) &&
            !(check_one_kind(p, &err) && (match->alone[index] = cubin_reconnect(p->arena, site->spliced, &err))))
            match_refuse(p, match, index, NULL, err.text);
        site->spliced = NULL;
    }
}

static bool write_image(struct arena *arena, struct planner *p, struct plan *plan, struct error *err)
{
    change_list changes = {0};

    for (size_t i = 0; i < p->sites.count; i++) {
        struct entry_change change = {.entry = p->sites.items[i].entry};

        if (!p->sites.items[i].spliced)
            continue;
        if (!cubin_write(p->arena, p->sites.items[i].spliced, &change.cubin, err))
            return false;
        LIST_PUSH(p->arena, changes, change);
    }
    if (changes.count && p->image->kind == IMAGE_CUBIN) {
        plan->image = arena_take(arena, p->arena, changes.items[0].cubin);
        return true;
    }
    return !changes.count || (check_one_kind(p, err) && image_rewrite(arena, p->image, &changes, &plan->image, err));
}

static bool plan_devices(struct arena *arena, struct planner *p, struct plan *plan, struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < p->sites.count; i++) {
        struct site *site = &p->sites.items[i];

        ok = !site->spliced ||
             (check_one_kind(p, err) && (site->spliced = cubin_reconnect(p->arena, site->spliced, err)));
    }
    for (size_t i = 0; i < p->host->device_count; i++) {
        const unsigned sm = p->host->devices[i];
        const struct site *site = site_for_device(&p->sites, p->image, sm);
        struct device_plan device =
            site ? (struct device_plan){sm, site->cubin, site->file, .spliced = ok ? site->spliced : NULL}
                 : (struct device_plan){.sm = sm};

        for (size_t m = 0; site && p->host->apart && m < p->matches.count; m++) {
            const struct match *match = &p->matches.items[m];
            const struct cubin *spliced = match->alone[site - p->sites.items];

            if (spliced && !match->refused_at)
                LIST_PUSH(arena, device.alone, (struct lone_splice){match->rule->replacement->hash, spliced});
        }
        LIST_PUSH(arena, plan->devices, device);
    }
    return ok;
}

static void deliver(struct arena *arena, struct planner *p, struct plan *plan)
{
    struct error err;

    if (p->host->for_excerpts ? plan_devices(arena, p, plan, &err) : write_image(arena, p, plan, &err))
        return;
    plan->image = span_of(NULL, 0);
    for (size_t i = 0; i < p->matches.count; i++)
        if (p->matches.items[i].splices.count)
            match_refuse(p, &p->matches.items[i], 0, NULL, err.text);
}

bool plan_image(struct arena *arena, const struct image *image, const struct rules *rules, const struct plan_host *host,
                struct plan *plan, struct error *err)
{
    struct planner p = {.arena = host->for_excerpts ? arena_child_for_images(arena) : arena_child(arena),
                        .image = image,
                        .rules = rules,
                        .host = host,
                        .err = err};

    *plan = (struct plan){0};
    p.sites = sites_find(p.arena, image, host);
    if (!matches_find(&p))
        return false;
    plan->hit = p.matches.count > 0;
    for (size_t i = 0; host->apart && i < p.matches.count; i++)
        splice_alone(&p, &p.matches.items[i]);
    /* Each round that fails has refused a file, or moved one that moves only once, so this ends. */
    while (!host->apart && !splice_sites(&p))
        continue;
    deliver(arena, &p, plan);
    for (size_t i = 0; i < p.matches.count; i++)
        match_report(arena, &p, &p.matches.items[i], plan);
    if (!host->for_excerpts)
        arena_release(p.arena);
    return true;
}

#include "cubin/function.h"
#include "splice/housing.h"
#include "splice/passes.h"

/* Module-wide sections and their symbols and relocations, beyond what the functions bring. */
#define SPARE_FOR_MODULE 48

static void begin(struct splice *s)
{
    const struct cubin *donor = s->donor;
    /* The passes keep pointers into the result's arrays. Linking may give each kernel five sections. */
    const bool may_link = s->links || cubin_has_device_functions(s->target) || cubin_has_device_functions(donor);
    const size_t spare = 2 * donor->sections.count + donor->symbols.count +
                         (may_link ? 5 * s->target->functions.count : 0) + SPARE_FOR_MODULE;

    s->result = cubin_clone(s->arena, s->target, spare);
    s->destination = ARENA_NEW(s->arena, uint32_t, donor->functions.count);
    s->source = ARENA_NEW(s->arena, uint32_t, s->target->functions.count + donor->functions.count);
    s->symbol_map = ARENA_NEW(s->arena, uint32_t, donor->symbols.count);
}

/* A body can bring variables and callees, and a variable functions, so the lists grow meanwhile. */
static bool move_everything(struct splice *s)
{
    size_t moved = 0, filled = 0;

    while (moved < s->moves.count || filled < s->unfilled.count) {
        if (filled < s->unfilled.count) {
            if (!fill_variable(s, s->unfilled.items[filled++]))
                return false;
            continue;
        }

        const struct move move = s->moves.items[moved];
        s->culprit = min64(moved++, s->pair_count);
        if (!check_content(s, &move) || !check_function_pointers(s, &move) || !transplant(s, &move) ||
            !move_bank_offsets(s, &move))
            return false;
    }
    s->culprit = s->pair_count;
    return repoint_variables(s);
}

static bool move_into_housing(struct splice *s)
{
    const struct cubin *housing = house_lone_kernel(s->arena, s->target, s->donor, s->err);

    if (!housing)
        return false;
    s->target = housing;
    s->pairing = ARENA_NEW(s->arena, struct pairing, 1);
    *s->pairing = pairing_begin(s->arena, housing, s->donor);
    return true;
}

static bool run_passes(struct splice *s)
{
    if (!splice_check_modules(s->target, s->donor, s->err) || (s->target->assembled && !move_into_housing(s)))
        return false;
    begin(s);
    if (!check_pairs(s) || !check_device_functions(s) || !plan_constant_banks(s) || !merge_reserved_shared(s) ||
        !fill_constant_banks(s) || !realign_variables(s) || !move_everything(s))
        return false;
    remove_unused_callees(s);
    if (!merge_call_graph(s) || !check_waits(s) || !check_copied_addresses(s) || !link_result(s) ||
        !merge_module_attributes(s) || !merge_unwind_records(s))
        return false;
    drop_stale_debug_records(s);
    cubin_close_symbol_tables(s->result, s->target);
    return true;
}

struct cubin *splice_functions(struct pairing *pairing, const struct splice_pair *pairs, size_t count, size_t *culprit,
                               struct error *err)
{
    struct splice s = {
        .arena = pairing->arena,
        .err = err,
        .pairing = pairing,
        .target = pairing->target,
        .donor = pairing->donor,
        .links = cubin_is_relocatable(pairing->donor) && !cubin_is_relocatable(pairing->target),
        .pairs = pairs,
        .pair_count = count,
        .culprit = count,
    };
    const bool ok = run_passes(&s);

    *culprit = s.culprit;
    return ok ? s.result : NULL;
}

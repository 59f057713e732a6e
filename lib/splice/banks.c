/*
 * Finished code has its offsets in bank 3 (__constant__ data) and bank 4 (addresses) baked in. Best is a donor whose
 * bank agrees with the target's as far as that goes. Next, the module takes the donor's layout, which is sound only
 * when all the code that stays was compiled for it too. Failing both, the donor's data goes where there is room, and
 * move_bank_offsets() has its code follow.
 */
#include "splice/banks.h"

#include "cubin/bank_reads.h"
#include "cubin/function.h"
#include "cubin/names.h"

#define LAY_IT_OUT "compile it with `cubinshim build`, which lays it out to fit, and keep the variables' alignment"

static bool slot_is_padding(const struct splice *s, size_t slot)
{
    return name_is_padding(symbol_at(s->donor, s->pairing->donor_slots.items[slot].symbol)->name);
}

static bool reads_addresses(const struct cubin *cubin, uint32_t function)
{
    return sass_reads_bank(function_code(cubin, function_at(cubin, function)), BANK_ADDRESSES);
}

/* Does nothing, and returns false, if a function that reads the target's slots has no twin for the donor's. */
static bool carry_neighbours_along(struct splice *s)
{
    uint32_t *twins = ARENA_NEW(s->arena, uint32_t, s->target->functions.count);
    id_list carried = {0};

    for (uint32_t id = 1; id < s->donor->functions.count; id++)
        if (!s->destination[id] && pairing_namesake(s->pairing, id) != AMBIGUOUS)
            twins[pairing_namesake(s->pairing, id)] = id;
    for (uint32_t id = 1; id < s->target->functions.count; id++) {
        if (s->source[id] || !reads_addresses(s->target, id))
            continue;

        const enum likeness likeness = twins[id] ? pairing_compare(s->pairing, twins[id])->likeness : LIKENESS_CHANGED;
        if (likeness == LIKENESS_CHANGED)
            return false;
        if (likeness == LIKENESS_MOVED)
            LIST_PUSH(s->arena, carried, id);
    }
    for (size_t i = 0; i < carried.count; i++)
        splice_add_move(s, twins[carried.items[i]], carried.items[i]);
    return true;
}

static void plan_addresses(struct splice *s)
{
    const struct pairing *p = s->pairing;
    const size_t shared_slots = min64(p->target_slots.count, p->donor_slots.count);
    struct bank_plan *plan = s->banks;
    size_t slot = 0;

    for (size_t i = 0; p->donor_slots.count && i < s->moves.count; i++)
        plan->uses_addresses = plan->uses_addresses || reads_addresses(s->donor, s->moves.items[i].donor);
    while (slot < shared_slots && (slot_is_padding(s, slot) || pairing_same_slot(p, slot, slot)))
        slot++;
    if (!plan->uses_addresses || slot == shared_slots)
        return;
    plan->adopts_addresses = carry_neighbours_along(s);
    if (!plan->adopts_addresses)
        plan->address_shift =
            align_up(section_size(s->target, s->target->module[SASS][ROLE_ADDRESSES]), WIDEST_BANK_READ);
}

static bool plan_constants(struct splice *s)
{
    struct bank_plan *plan = s->banks;

    if (!s->pairing->misplaced_constant)
        return true;
    plan->adopts_constants = relocation_count(s->target, s->target->module[SASS][ROLE_CONSTANTS]) == 0;
    for (uint32_t id = 1; id < s->target->functions.count; id++)
        plan->adopts_constants = plan->adopts_constants && s->source[id];
    return plan->adopts_constants || constants_place(s->pairing, &plan->constants) ||
           refuse_as_compiled(s->err, LAY_IT_OUT, "the module's 64 KiB of __constant__ data have no room for its own");
}

bool plan_constant_banks(struct splice *s)
{
    s->banks = ARENA_NEW(s->arena, struct bank_plan, 1);
    if (cubin_is_relocatable(s->donor))
        return true;
    plan_addresses(s);
    return plan_constants(s);
}

/* The host finds a constant by its symbol, so it follows the move. Those that the donor lacks go after the donor's. */
static bool move_constants(struct splice *s)
{
    struct section *bank = section_at(s->result, splice_module_section(s, ROLE_CONSTANTS));
    uint32_t *donor_twin = ARENA_NEW(s->arena, uint32_t, s->target->symbols.count);
    struct buffer bytes = buffer_borrow(section_bytes(s->donor, s->donor->module[SASS][ROLE_CONSTANTS]));

    for (uint32_t id = 1; id < s->donor->symbols.count; id++)
        if (symbol_is_constant(s->donor, id) && s->symbol_map[id] < s->target->symbols.count)
            donor_twin[s->symbol_map[id]] = id;
    for (uint32_t id = 1; id < s->target->symbols.count; id++) {
        struct span contents;

        if (!symbol_is_constant(s->target, id))
            continue;
        if (!variable_bytes(s->target, symbol_at(s->target, id), &contents))
            return invalid(s->err, "variable " NAME_FORMAT " lies outside its section", symbol_at(s->target, id)->name);

        const uint64_t offset = donor_twin[id] ? symbol_at(s->donor, donor_twin[id])->entry[SASS].value
                                               : align_up(bytes.size, bank->alignment);
        if (!donor_twin[id])
            buffer_put(s->arena, &bytes, offset, contents);
        FOR_EACH_SIDE (side)
            symbol_at(s->result, id)->entry[side].value = offset;
    }
    bank->bytes = bytes;
    return true;
}

static bool fill_constants(struct splice *s)
{
    if (!s->donor->module[SASS][ROLE_CONSTANTS])
        return true;
    for (uint32_t id = 1; id < s->donor->symbols.count; id++)
        if (symbol_is_constant(s->donor, id) && !bind_symbol(s, id))
            return false;
    if (s->banks->adopts_constants && !move_constants(s))
        return false;
    return section_size(s->result, s->result->module[SASS][ROLE_CONSTANTS]) <= CONSTANT_BANK_BYTES ||
           refuse(s->err, "the module's __constant__ data would not fit in 64 KiB; use less");
}

static bool fill_addresses(struct splice *s)
{
    const struct bank_plan *plan = s->banks;
    const struct span theirs = section_bytes(s->donor, s->donor->module[SASS][ROLE_ADDRESSES]);
    const uint64_t kept = plan->adopts_addresses ? 0 : section_size(s->target, s->target->module[SASS][ROLE_ADDRESSES]);
    const uint64_t first = plan->address_shift ? 0 : kept; /* the donor's first byte that the result lacks */

    if (!plan->uses_addresses || theirs.size <= first)
        return true;
    if (plan->address_shift + theirs.size > CONSTANT_BANK_BYTES)
        return refuse_as_compiled(s->err, LAY_IT_OUT, "the module's table of addresses would not fit in 64 KiB");

    struct section *bank = section_at(s->result, splice_module_section(s, ROLE_ADDRESSES));
    bank->bytes.size = kept;
    buffer_put(s->arena, &bank->bytes, first + plan->address_shift, span_of(theirs.data + first, theirs.size - first));
    FOR_EACH_SIDE (side) {
        const uint32_t from = s->donor->module[side][ROLE_ADDRESSES], into = s->result->module[side][ROLE_ADDRESSES];

        if (plan->adopts_addresses)
            relocations_clear(s->result, into);
        if (from && !splice_copy_relocations(s, from, first, theirs.size, into, plan->address_shift))
            return false;
    }
    return true;
}

bool fill_constant_banks(struct splice *s)
{
    /* A variable of both modules is checked even where it is only reached through a slot that stays. */
    for (size_t slot = 0; s->banks->uses_addresses && slot < s->pairing->donor_slots.count; slot++) {
        const uint32_t symbol = s->pairing->donor_slots.items[slot].symbol;

        if (symbol && !slot_is_padding(s, slot) && !bind_symbol(s, symbol))
            return false;
    }
    return cubin_is_relocatable(s->donor) || (fill_constants(s) && fill_addresses(s));
}

/* The whole table has moved, so an indexed read follows like any other, wherever its index comes from. */
static bool move_address_reads(struct splice *s, const struct function *function)
{
    bank_read_list reads;
    bool ok = bank_reads_find(s->arena, s->result, function, BANK_ADDRESSES, &reads);

    for (size_t i = 0; ok && i < reads.count; i++)
        ok = bank_read_move(s->result, function, &reads.items[i], (int64_t)s->banks->address_shift);
    return ok;
}

bool move_bank_offsets(struct splice *s, const struct move *move)
{
    const struct function *function = function_at(s->result, move->result);
    const struct constant_places *constants = &s->banks->constants;
    const struct symbol *moved = symbol_at(s->donor, constants->first_moved);

    if (s->banks->address_shift && !move_address_reads(s, function))
        return refuse_as_compiled(s->err, LAY_IT_OUT,
                                  "it was compiled for slots in the module's table of addresses that other code uses, "
                                  "and its instructions cannot be given others");
    if (constants->first_moved && !constants_move_reads(constants, s->result, function))
        return refuse_as_compiled(s->err, LAY_IT_OUT,
                                  "it expects __constant__ " NAME_FORMAT " at offset %zu, but the module's constants "
                                  "are laid out otherwise, and its instructions cannot be given another offset",
                                  moved->name, (size_t)moved->entry[SASS].value);
    return true;
}

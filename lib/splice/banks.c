/*
 * Finished code has its offsets in bank 3 (__constant__ data) and bank 4 (addresses) baked in, and we cannot rewrite
 * them. So the donor's bank must agree with the target's as far as that goes; or else the module takes the donor's
 * layout, which is sound only when all the code that stays was compiled for it too.
 */
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/sass.h"
#include "splice/passes.h"

#define WAY_OUT "compile it with `cubinshim build`, which lays it out to fit, and keep the variables' alignment"

static bool slot_is_padding(const struct splice *s, size_t slot)
{
    return name_is_padding(symbol_at(s->donor, s->pairing->donor_slots.items[slot].symbol)->name);
}

static bool reads_addresses(const struct cubin *cubin, uint32_t function)
{
    return sass_reads_bank(function_code(cubin, function_at(cubin, function)), BANK_ADDRESSES);
}

/* Returns a function that reads the target's slots and has no twin for the donor's, or 0. */
static uint32_t carry_neighbours_along(struct splice *s)
{
    uint32_t *twins = ARENA_NEW(s->arena, uint32_t, s->target->functions.count);

    for (uint32_t id = 1; id < s->donor->functions.count; id++)
        if (!s->destination[id] && pairing_namesake(s->pairing, id) != AMBIGUOUS)
            twins[pairing_namesake(s->pairing, id)] = id;
    for (uint32_t id = 1; id < s->target->functions.count; id++) {
        if (s->source[id] || !reads_addresses(s->target, id))
            continue;

        const enum likeness likeness = twins[id] ? pairing_compare(s->pairing, twins[id])->likeness : LIKENESS_CHANGED;
        if (likeness == LIKENESS_CHANGED)
            return id;
        if (likeness == LIKENESS_MOVED)
            splice_add_move(s, twins[id], id);
    }
    return 0;
}

static bool plan_addresses(struct splice *s)
{
    const struct pairing *p = s->pairing;
    const size_t shared_slots = min64(p->target_slots.count, p->donor_slots.count);
    size_t slot = 0;

    for (size_t i = 0; p->donor_slots.count && i < s->moves.count; i++)
        s->uses_addresses = s->uses_addresses || reads_addresses(s->donor, s->moves.items[i].donor);
    if (!s->uses_addresses)
        return true;
    while (slot < shared_slots && (slot_is_padding(s, slot) || pairing_same_slot(p, slot, slot)))
        slot++;
    if (slot == shared_slots)
        return true;

    const uint32_t obstacle = carry_neighbours_along(s);
    s->adopts_addresses = true;
    return !obstacle ||
           refuse_as_compiled(s->err, WAY_OUT,
                              "it expects the address of " NAME_FORMAT
                              " in slot %zu of the module's table, where " NAME_FORMAT " needs " NAME_FORMAT,
                              symbol_at(s->donor, p->donor_slots.items[slot].symbol)->name, slot,
                              function_at(s->target, obstacle)->name,
                              symbol_at(s->target, p->target_slots.items[slot].symbol)->name);
}

static bool plan_constants(struct splice *s)
{
    const struct symbol *misplaced = symbol_at(s->donor, s->pairing->misplaced_constant);
    bool all_replaced = relocation_count(s->target, s->target->module[SASS][ROLE_CONSTANTS]) == 0;

    if (!s->pairing->misplaced_constant)
        return true;
    for (uint32_t id = 1; id < s->target->functions.count; id++)
        all_replaced = all_replaced && s->source[id];
    return all_replaced ||
           refuse_as_compiled(s->err, WAY_OUT,
                              "it expects __constant__ " NAME_FORMAT " at offset %zu, but the program's "
                              "constants are laid out otherwise",
                              misplaced->name, (size_t)misplaced->entry[SASS].value);
}

bool plan_constant_banks(struct splice *s)
{
    return cubin_is_relocatable(s->donor) || (plan_addresses(s) && plan_constants(s));
}

static bool is_constant(const struct cubin *cubin, uint32_t id)
{
    const struct symbol *symbol = symbol_at(cubin, id);

    return symbol_section(cubin, symbol)->role == ROLE_CONSTANTS && symbol_is_variable(cubin, symbol) &&
           !name_is_padding(symbol->name);
}

/* The host finds a constant by its symbol, so it follows the move. Those that the donor lacks go after the donor's. */
static bool move_constants(struct splice *s)
{
    struct section *bank = section_at(s->result, splice_module_section(s, ROLE_CONSTANTS));
    uint32_t *donor_twin = ARENA_NEW(s->arena, uint32_t, s->target->symbols.count);
    struct buffer bytes = buffer_borrow(section_bytes(s->donor, s->donor->module[SASS][ROLE_CONSTANTS]));

    for (uint32_t id = 1; id < s->donor->symbols.count; id++)
        if (is_constant(s->donor, id) && s->symbol_map[id] < s->target->symbols.count)
            donor_twin[s->symbol_map[id]] = id;
    for (uint32_t id = 1; id < s->target->symbols.count; id++) {
        struct span contents;

        if (!is_constant(s->target, id))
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
        if (is_constant(s->donor, id) && !bind_symbol(s, id))
            return false;
    if (s->pairing->misplaced_constant && !move_constants(s))
        return false;
    return section_size(s->result, s->result->module[SASS][ROLE_CONSTANTS]) <= CONSTANT_BANK_BYTES ||
           refuse(s->err, "the module's __constant__ data would not fit in 64 KiB; use less");
}

static bool fill_addresses(struct splice *s)
{
    const struct span theirs = section_bytes(s->donor, s->donor->module[SASS][ROLE_ADDRESSES]);
    const uint64_t kept = s->adopts_addresses ? 0 : section_size(s->target, s->target->module[SASS][ROLE_ADDRESSES]);

    if (!s->uses_addresses || theirs.size <= kept)
        return true;

    struct section *bank = section_at(s->result, splice_module_section(s, ROLE_ADDRESSES));
    bank->bytes.size = kept;
    buffer_append(s->arena, &bank->bytes, span_of(theirs.data + kept, theirs.size - kept));
    FOR_EACH_SIDE (side) {
        const uint32_t from = s->donor->module[side][ROLE_ADDRESSES], into = s->result->module[side][ROLE_ADDRESSES];

        if (s->adopts_addresses)
            relocations_clear(s->result, into);
        if (from && !splice_copy_relocations(s, from, kept, theirs.size, into, 0))
            return false;
    }
    return true;
}

bool fill_constant_banks(struct splice *s)
{
    /* A variable of both modules is checked even where it is only reached through a slot that stays. */
    for (size_t slot = 0; s->uses_addresses && slot < s->pairing->donor_slots.count; slot++) {
        const uint32_t symbol = s->pairing->donor_slots.items[slot].symbol;

        if (symbol && !slot_is_padding(s, slot) && !bind_symbol(s, symbol))
            return false;
    }
    return cubin_is_relocatable(s->donor) || (fill_constants(s) && fill_addresses(s));
}

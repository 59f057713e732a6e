/*
 * Only the offsets of reads are changed. A number in a register may be an offset too, and nothing shows which constant
 * it means: so an indexed read can follow only constants that all move alike, and a pointer to one cannot follow.
 */
#include "splice/constant_places.h"

#include "cubin/bank_reads.h"
#include "cubin/function.h"
#include "cubin/names.h"

bool symbol_is_constant(const struct cubin *cubin, uint32_t id)
{
    const struct symbol *symbol = symbol_at(cubin, id);

    return symbol_section(cubin, symbol)->role == ROLE_CONSTANTS && symbol_is_variable(cubin, symbol) &&
           !name_is_padding(symbol->name);
}

/* What lies outside the bank is refused when it is bound; until then it need only keep the sums in range. */
static uint64_t within_bank(uint64_t bytes)
{
    return min64(bytes, CONSTANT_BANK_BYTES);
}

static struct constant_places list_constants(const struct pairing *p)
{
    struct constant_places places = {0};

    for (uint32_t id = 1; id < p->donor->symbols.count; id++) {
        if (!symbol_is_constant(p->donor, id))
            continue;

        const struct symbol_entry *entry = &symbol_at(p->donor, id)->entry[SASS];
        const uint32_t namesake = pairing_namesake_symbol(p, id);
        const bool shared = namesake && namesake != AMBIGUOUS;
        const uint64_t start = within_bank(entry->value);
        const uint64_t offset = shared ? within_bank(symbol_at(p->target, namesake)->entry[SASS].value) : start;
        LIST_PUSH(p->arena, places.list,
                  (struct constant_place){id, start, start + within_bank(entry->size), (int64_t)offset - (int64_t)start,
                                          shared});
    }
    return places;
}

static void shift_new_constants(struct constant_places *places, uint64_t shift)
{
    places->new_shift = shift;
    for (size_t i = 0; i < places->list.count; i++) {
        struct constant_place *place = &places->list.items[i];

        if (!place->shared)
            place->shift = (int64_t)shift;
        if (place->shift && !places->first_moved)
            places->first_moved = place->symbol;
    }
}

/* For each offset in the target's bank, how many of the bytes before it belong to a constant. */
static const uint32_t *count_taken_bytes(const struct pairing *p)
{
    uint32_t *taken = ARENA_NEW(p->arena, uint32_t, CONSTANT_BANK_BYTES + 1);
    uint32_t *end_from = ARENA_NEW(p->arena, uint32_t, CONSTANT_BANK_BYTES + 1);

    for (uint32_t id = 1; id < p->target->symbols.count; id++) {
        const struct symbol_entry *entry = &symbol_at(p->target, id)->entry[SASS];
        const uint64_t start = within_bank(entry->value);

        if (symbol_is_constant(p->target, id))
            end_from[start] = max32(end_from[start], (uint32_t)(start + within_bank(entry->size)));
    }
    for (uint32_t at = 0, end = 0; at < CONSTANT_BANK_BYTES; at++) {
        end = max32(end, end_from[at]);
        taken[at + 1] = taken[at] + (at < end);
    }
    return taken;
}

static bool new_constants_fit(const struct constant_places *places, const uint32_t *taken, uint64_t shift)
{
    for (size_t i = 0; i < places->list.count; i++) {
        const struct constant_place *place = &places->list.items[i];

        if (!place->shared &&
            (place->end + shift > CONSTANT_BANK_BYTES || taken[place->end + shift] != taken[place->start + shift]))
            return false;
    }
    return true;
}

/* The new constants move together, and no further than they must: often they fit a gap as they are. */
bool constants_place(const struct pairing *p, struct constant_places *places)
{
    const uint64_t step =
        max64(section_at(p->donor, p->donor->module[SASS][ROLE_CONSTANTS])->alignment, WIDEST_BANK_READ);
    const uint32_t *taken = count_taken_bytes(p);

    *places = list_constants(p);
    for (uint64_t shift = 0; shift < CONSTANT_BANK_BYTES; shift += step)
        if (new_constants_fit(places, taken, shift)) {
            shift_new_constants(places, shift);
            return true;
        }
    return false;
}

/* False if the bytes belong to no constant, or to several that go different ways. */
static bool shift_of_bytes(const struct constant_places *places, uint64_t start, uint64_t end, int64_t *shift)
{
    bool found = false;

    for (size_t i = 0; i < places->list.count; i++) {
        const struct constant_place *place = &places->list.items[i];

        if (place->end <= start || place->start >= end)
            continue;
        if (found && place->shift != *shift)
            return false;
        *shift = place->shift;
        found = true;
    }
    return found;
}

bool constants_move_reads(const struct constant_places *places, struct cubin *cubin, const struct function *function)
{
    bank_read_list reads;

    if (sass_takes_constant_address(function_code(cubin, function), cubin->arch.sm) ||
        !bank_reads_find(cubin->arena, cubin, function, BANK_VARIABLES, &reads))
        return false;
    for (size_t i = 0; i < reads.count; i++) {
        const struct bank_read *read = &reads.items[i];
        const uint64_t start = read->operand.offset;
        int64_t shift = 0;

        if (!(read->operand.indexed ? shift_of_bytes(places, 0, UINT64_MAX, &shift)
                                    : shift_of_bytes(places, start, start + read->width, &shift)) ||
            !bank_read_move(cubin, function, read, shift))
            return false;
    }
    return true;
}

bool new_constants_can_move(const struct pairing *p)
{
    struct constant_places places = list_constants(p);
    bool adds = false, movable = true;

    for (size_t i = 0; i < places.list.count; i++)
        adds |= !places.list.items[i].shared;
    if (!adds || cubin_is_relocatable(p->donor))
        return true;

    struct cubin *trial = cubin_clone(p->arena, p->donor, 0);
    shift_new_constants(&places, WIDEST_BANK_READ);
    for (uint32_t id = 1; movable && id < trial->functions.count; id++)
        movable = constants_move_reads(&places, trial, function_at(trial, id));
    return movable;
}

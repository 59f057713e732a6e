/*
 * What an edit leaves as it was in linked code. Linking leaves no symbols in shared memory or bank 2. But where the
 * original's code is the target's apart from its offsets, its relocations show where to read them.
 */
#include "build/build.h"
#include "cubin/function.h"
#include "cubin/sass.h"
#include "splice/linking.h"
#include "splice/pairing.h"

/* The edit's variable of that name, size and alignment, or 0. */
static uint32_t find_unchanged_variable(struct arena *arena, const struct cubin *edited, const struct symbol *original)
{
    const uint32_t id = cubin_sole_namesake(arena, edited, original->name);
    const struct symbol *symbol = symbol_at(edited, id);

    /* Until it is linked, its value is its alignment. */
    return symbol_is_shared(symbol) && symbol->entry[SASS].size == original->entry[SASS].size &&
                   symbol->entry[SASS].value == original->entry[SASS].value
               ? id
               : 0;
}

/* The upper half of an instruction holds its scheduling, which nvlink may make anew from Mercury. */
static bool same_operations(struct span one, const uint8_t *other)
{
    for (size_t at = 0; at + INSTRUCTION_BYTES <= one.size; at += INSTRUCTION_BYTES)
        if (load64(one.data + at) != load64(other + at))
            return false;
    return true;
}

/* False if `linked` is not the original's code with one offset for each variable. `offsets` is by symbol, plus 1. */
static bool read_offsets(struct arena *arena, const struct cubin *original, const struct function *function,
                         struct span linked, uint64_t *offsets)
{
    const struct span unlinked = function_code(original, function);
    uint8_t *resolved = arena_copy(arena, unlinked);
    struct relocation relocation;

    if (unlinked.size != linked.size)
        return false;
    FOR_EACH_RELOCATION (relocation, original, function->own[SASS][ROLE_CODE]) {
        uint64_t offset;

        if (link_action(original, &relocation) != LINK_RESOLVE)
            continue;
        if (!link_read_offset(unlinked, linked, &relocation, &offset) ||
            (offsets[relocation.symbol] && offsets[relocation.symbol] != offset + 1) ||
            !link_resolve(resolved, linked.size, &relocation,
                          (unsigned)field_get(load64(linked.data + relocation.offset), FIELD_BANK), offset))
            return false;
        offsets[relocation.symbol] = offset + 1;
    }
    return same_operations(linked, resolved);
}

bool build_matches_linked_code(struct arena *arena, const struct cubin *unlinked, const struct function *function,
                               struct span linked)
{
    return read_offsets(arena, unlinked, function, linked, ARENA_NEW(arena, uint64_t, unlinked->symbols.count));
}

static void add_places(const struct job *j, const struct cubin *edited, uint32_t edited_function,
                       uint32_t target_function, uint32_t original_function, shared_place_list *places)
{
    struct arena *arena = j->b->arena;
    const struct cubin *target = j->module.unit.cubin;
    uint64_t *offsets = ARENA_NEW(arena, uint64_t, j->original->symbols.count);

    if (!read_offsets(arena, j->original, function_at(j->original, original_function),
                      function_code(target, function_at(target, target_function)), offsets))
        return;
    for (uint32_t id = 1; id < j->original->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(j->original, id);
        const uint32_t variable =
            offsets[id] && symbol_is_shared(symbol) ? find_unchanged_variable(arena, edited, symbol) : 0;

        if (variable)
            LIST_PUSH(arena, *places,
                      (struct shared_place){variable, function_at(edited, edited_function)->symbol,
                                            (uint32_t)(offsets[id] - 1)});
    }
}

shared_place_list build_find_shared_places(const struct job *j, const struct cubin *edited)
{
    shared_place_list places = {0};

    if (!j->original || !cubin_is_relocatable(j->original))
        return places;

    struct pairing with_target = pairing_begin(j->b->arena, j->module.unit.cubin, edited),
                   with_original = pairing_begin(j->b->arena, j->original, edited);
    for (uint32_t id = 1; id < edited->functions.count; id++) {
        const uint32_t ours = pairing_namesake(&with_target, id), original = pairing_namesake(&with_original, id);

        if (ours && ours != AMBIGUOUS && original && original != AMBIGUOUS)
            add_places(j, edited, id, ours, original, &places);
    }
    return places;
}

id_list build_find_unedited(const struct job *j, const struct cubin *edited)
{
    struct pairing pairing = pairing_begin(j->b->arena, j->original, edited);
    id_list symbols = {0};

    for (uint32_t id = 1; id < edited->functions.count; id++)
        if (pairing_compare(&pairing, id)->likeness != LIKENESS_CHANGED)
            LIST_PUSH(j->b->arena, symbols, function_at(edited, id)->symbol);
    return symbols;
}

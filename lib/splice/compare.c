/*
 * Decides whether a function of the donor is an edit of its namesake. Where that cannot be told, it counts as one:
 * splicing an unedited function is harmless, and skipping an edited one is not.
 */
#include "cubin/function.h"
#include "cubin/link_hints.h"
#include "cubin/sass.h"
#include "splice/linking.h"
#include "splice/pairing.h"

struct compared {
    struct pairing *p;
    const struct function *ours, *theirs;
    bool links;      /* a relocatable donor against a linked target */
    bool moved;      /* some slot of bank 4 has another number */
    id_list callees; /* donor functions that its relocations name */
};

/* Whether the two offsets in bank 4 are the same part of slots that hold the same address. */
static bool same_place_in_bank(struct compared *c, uint64_t ours, uint64_t theirs)
{
    c->moved |= ours != theirs;
    return ours % ADDRESS_SLOT_BYTES == theirs % ADDRESS_SLOT_BYTES &&
           pairing_same_slot(c->p, ours / ADDRESS_SLOT_BYTES, theirs / ADDRESS_SLOT_BYTES);
}

static bool same_slots_throughout(const struct pairing *p)
{
    for (size_t slot = 0; slot < p->target_slots.count; slot++)
        if (!pairing_same_slot(p, slot, slot))
            return false;
    return true;
}

static void copy_field(uint8_t *into, const uint8_t *from, struct field field)
{
    store64(into, field_set(load64(into), field, field_get(load64(from), field)));
}

/* Renumbers the slots that `theirs` reads as in `ours`. False if one holds another address. */
static bool renumber_slots(struct compared *c, struct span ours, uint8_t *theirs)
{
    const struct span original = function_code(c->p->donor, c->theirs);

    for (size_t at = 0, move; at + INSTRUCTION_BYTES <= ours.size; at += INSTRUCTION_BYTES) {
        struct constant_operand a, b;

        if (!sass_constant_operand(load64(original.data + at), BANK_ADDRESSES, &b) ||
            !sass_constant_operand(load64(ours.data + at), BANK_ADDRESSES, &a))
            continue;
        if (b.indexed && !sass_find_index_move(original, at, &move)) {
            if (!same_slots_throughout(c->p))
                return false;
            continue;
        }

        const uint64_t our_index = b.indexed ? field_get(load64(ours.data + move), FIELD_IMMEDIATE) : 0;
        const uint64_t their_index = b.indexed ? field_get(load64(original.data + move), FIELD_IMMEDIATE) : 0;
        /* Past both banks, this is some other instruction that only looks like a read. */
        if (a.offset / ADDRESS_SLOT_BYTES >= c->p->target_slots.count &&
            b.offset / ADDRESS_SLOT_BYTES >= c->p->donor_slots.count)
            continue;
        if (!same_place_in_bank(c, our_index + a.offset, their_index + b.offset))
            return false;
        copy_field(theirs + at, ours.data + at, b.offset_field);
        if (b.indexed)
            copy_field(theirs + move, ours.data + move, FIELD_IMMEDIATE);
    }
    return true;
}

static bool is_hinted_unedited(struct pairing *p, const struct function *function)
{
    if (!p->unedited) {
        const id_list listed = link_hints_read(p->arena, p->donor).unedited;
        bool *unedited = ARENA_NEW(p->arena, bool, p->donor->symbols.count);

        for (size_t i = 0; i < listed.count; i++)
            if (listed.items[i] < p->donor->symbols.count)
                unedited[listed.items[i]] = true;
        p->unedited = unedited;
    }
    return p->unedited[function->symbol];
}

/* Linking drops the symbols in shared memory and bank 2, so only a hint can vouch for what lies at their offsets. */
static bool take_linked_offset(const struct compared *c, uint8_t *code, const struct relocation *relocation)
{
    const struct span linked = function_code(c->p->target, c->ours);
    uint64_t offset;

    return is_hinted_unedited(c->p, c->theirs) &&
           link_read_offset(function_code(c->p->donor, c->theirs), linked, relocation, &offset) &&
           link_resolve(code, linked.size, relocation, BANK_LITERALS, offset);
}

static bool resolve_constants(const struct compared *c, uint8_t *code, size_t size)
{
    const struct cubin *target = c->p->target;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, c->p->donor, c->theirs->own[SASS][ROLE_CODE]) {
        if (link_action(c->p->donor, &relocation) != LINK_RESOLVE)
            continue;

        const struct symbol *symbol = symbol_at(c->p->donor, relocation.symbol);
        if (symbol_is_shared(symbol) || symbol_section(c->p->donor, symbol)->role == ROLE_LITERALS) {
            if (!take_linked_offset(c, code, &relocation))
                return false;
            continue;
        }

        const uint32_t id = pairing_namesake_symbol(c->p, relocation.symbol);
        if (!id || id == AMBIGUOUS || symbol_section(target, symbol_at(target, id))->role != ROLE_CONSTANTS ||
            !link_resolve(code, size, &relocation, BANK_VARIABLES, symbol_at(target, id)->entry[SASS].value))
            return false;
    }
    return true;
}

static const char *compare_code(struct compared *c)
{
    const struct span ours = function_code(c->p->target, c->ours);
    struct span theirs = function_code(c->p->donor, c->theirs);

    if (ours.size != theirs.size)
        return "code";
    if (c->links || c->p->donor_slots.count) {
        const bool identical = span_equal(ours, theirs);
        uint8_t *adjusted = arena_copy(c->p->arena, theirs);

        if (!(c->links ? resolve_constants(c, adjusted, theirs.size) : renumber_slots(c, ours, adjusted)))
            return identical ? "data" : "code";
        theirs.data = adjusted;
    }
    if (!span_equal(ours, theirs))
        return "code";
    /* Code can hold an address in bank 3 as a plain number, so any function may depend on its layout. */
    return c->p->misplaced_constant ? "the layout of __constant__ data" : NULL;
}

static relocation_list loader_relocations(const struct compared *c, const struct cubin *cubin, uint32_t section)
{
    relocation_list all = relocations_sorted(c->p->arena, cubin, section, 0, UINT64_MAX);
    size_t kept = 0;

    if (!c->links || cubin != c->p->donor)
        return all;
    for (size_t i = 0; i < all.count; i++)
        if (link_action(cubin, &all.items[i]) == LINK_KEEP) {
            all.items[kept] = all.items[i];
            all.items[kept++].type = link_kept_type(all.items[i].type);
        }
    all.count = kept;
    return all;
}

static bool same_relocation_target(struct compared *c, uint32_t our_id, uint32_t their_id)
{
    const struct cubin *target = c->p->target, *donor = c->p->donor;
    const struct symbol *ours = symbol_at(target, our_id), *theirs = symbol_at(donor, their_id);
    const uint32_t callee = symbol_function(donor, their_id);

    if (function_at(donor, theirs->owner) == c->theirs)
        return function_at(target, ours->owner) == c->ours &&
               symbol_section(target, ours)->role == symbol_section(donor, theirs)->role &&
               ours->entry[SASS].value == theirs->entry[SASS].value &&
               ours->entry[SASS].size == theirs->entry[SASS].size &&
               (!symbol_is_shared(theirs) || pairing_same_referent(c->p, our_id, their_id));
    if (callee && !symbol_is_undefined(ours)) {
        LIST_PUSH(c->p->arena, c->callees, callee);
        c->p->comparisons[callee].stand_in = symbol_function(target, our_id);
    }
    return pairing_same_referent(c->p, our_id, their_id) &&
           (!symbol_is_shared(theirs) || ours->entry[SASS].size == theirs->entry[SASS].size);
}

static bool same_relocations(struct compared *c, enum role role)
{
    const relocation_list ours = loader_relocations(c, c->p->target, c->ours->own[SASS][role]);
    const relocation_list theirs = loader_relocations(c, c->p->donor, c->theirs->own[SASS][role]);
    bool same = ours.count == theirs.count;

    for (size_t i = 0; same && i < ours.count; i++) {
        const struct relocation *a = &ours.items[i], *b = &theirs.items[i];

        same = a->offset == b->offset && a->type == b->type && a->addend == b->addend &&
               same_relocation_target(c, a->symbol, b->symbol);
    }
    return same;
}

/* Those that can differ when the code does not: the rest describe the code, or the toolkit, or the callees. */
static bool same_attributes(const struct compared *c)
{
    static const uint8_t compared[] = {
        ATTR_MAX_THREADS,     ATTR_REQNTID,          ATTR_CBANK_PARAM_SIZE, ATTR_MAXREG_COUNT,
        ATTR_CTA_PER_CLUSTER, ATTR_EXPLICIT_CLUSTER, ATTR_MAX_CLUSTER_RANK, ATTR_BLOCKS_ARE_CLUSTERS};
    const struct cubin *target = c->p->target, *donor = c->p->donor;

    for (size_t i = 0; i < COUNT_OF(compared); i++) {
        struct attribute a, b;

        attribute_find(target, c->ours->own[SASS][ROLE_INFO], compared[i], &a);
        attribute_find(donor, c->theirs->own[SASS][ROLE_INFO], compared[i], &b);
        if (!span_equal(a.record, b.record))
            return false;
    }

    const parameter_list a = function_parameters(c->p->arena, target, c->ours);
    const parameter_list b = function_parameters(c->p->arena, donor, c->theirs);
    const bool raised = c->ours->kernel && (c->links || relocation_count(donor, c->theirs->own[SASS][ROLE_CODE]));
    return span_equal(span_of(a.items, a.count * sizeof *a.items), span_of(b.items, b.count * sizeof *b.items)) &&
           c->ours->kernel == c->theirs->kernel && c->ours->frame == c->theirs->frame &&
           (raised || c->ours->registers == c->theirs->registers);
}

static const char *first_difference(struct compared *c)
{
    const struct cubin *target = c->p->target, *donor = c->p->donor;
    const char *difference = compare_code(c);

    if (difference)
        return difference;
    if (!same_attributes(c))
        return "attributes";
    if (!same_relocations(c, ROLE_CODE))
        return "relocation targets";
    /* A linked kernel's sections also hold its callees' share; resolve_constants() has dealt with its own. */
    if (c->links)
        return NULL;
    if (function_static_shared(target, c->ours) != function_static_shared(donor, c->theirs))
        return "shared memory";
    if (!span_equal(section_bytes(target, c->ours->own[SASS][ROLE_LITERALS]),
                    section_bytes(donor, c->theirs->own[SASS][ROLE_LITERALS])) ||
        !same_relocations(c, ROLE_LITERALS))
        return "data";
    return NULL;
}

/* Leaves its callees aside, and returns them. */
static id_list compare_alone(struct pairing *p, uint32_t id)
{
    struct comparison *result = &p->comparisons[id];
    /* Of an inline function, the linker may have kept another file's copy, with that file's static callees. */
    const uint32_t namesake = pairing_namesake(p, id) ? result->namesake : result->stand_in;
    struct compared c = {
        .p = p,
        .theirs = function_at(p->donor, id),
        .links = cubin_is_relocatable(p->donor) && !cubin_is_relocatable(p->target),
    };

    result->difference = "name";
    if (namesake && namesake != AMBIGUOUS) {
        c.ours = function_at(p->target, namesake);
        result->difference = first_difference(&c);
    }
    if (result->difference) {
        result->likeness = LIKENESS_CHANGED;
        return (id_list){0};
    }
    result->likeness = c.moved ? LIKENESS_MOVED : LIKENESS_SAME;
    return c.callees;
}

static void compare_with_callees(struct pairing *p, uint32_t donor_function)
{
    struct call {
        uint32_t caller, callee;
    };
    LIST(struct call) calls = {0};

    if (p->comparisons[donor_function].likeness != LIKENESS_UNKNOWN)
        return;

    LIST_PUSH(p->arena, calls, (struct call){donor_function, donor_function});
    for (size_t next = 0; next < calls.count; next++) {
        const uint32_t id = calls.items[next].callee;
        const id_list callees = p->comparisons[id].likeness == LIKENESS_UNKNOWN ? compare_alone(p, id) : (id_list){0};

        for (size_t i = 0; i < callees.count; i++)
            LIST_PUSH(p->arena, calls, (struct call){id, callees.items[i]});
    }

    /* A caller may have been compiled for its callee's body, so it changes with it. */
    for (bool spread = true; spread;) {
        spread = false;
        for (size_t i = calls.count; i-- > 0;) {
            struct comparison *caller = &p->comparisons[calls.items[i].caller];

            if (caller->likeness != LIKENESS_CHANGED &&
                p->comparisons[calls.items[i].callee].likeness == LIKENESS_CHANGED) {
                caller->likeness = LIKENESS_CHANGED;
                caller->difference = "a function that it calls";
                spread = true;
            }
        }
    }
}

/* Any splice applies a raised alignment. Where no function differs, one kernel is spliced for its sake. */
static void find_carrier_for_alignment(struct pairing *p)
{
    struct comparison *carrier = NULL;

    for (uint32_t id = 1; id < p->donor->functions.count; id++) {
        if (!pairing_namesake(p, id))
            continue;
        compare_with_callees(p, id);
        if (p->comparisons[id].likeness == LIKENESS_CHANGED)
            return;
        if (!carrier && function_at(p->donor, id)->kernel)
            carrier = &p->comparisons[id];
    }
    if (carrier) {
        carrier->likeness = LIKENESS_CHANGED;
        carrier->difference = "the alignment of a variable";
    }
}

const struct comparison *pairing_compare(struct pairing *p, uint32_t donor_function)
{
    if (p->realigned.count && !p->carrier_sought) {
        p->carrier_sought = true;
        find_carrier_for_alignment(p);
    }
    compare_with_callees(p, donor_function);
    return &p->comparisons[donor_function];
}

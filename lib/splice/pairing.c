#include "splice/pairing.h"

#include "base/text.h"
#include "cubin/names.h"
#include "cubin/recipe.h"
#include "splice/alignment.h"
#include "splice/copy_pointers.h"
#include "splice/function_pointers.h"

/* Tables of pointers to strings nest once or twice. Deeper ones count as different, which only costs a copy. */
#define DEEPEST_DATA_COMPARED 4

bool symbol_is_variable(const struct cubin *cubin, const struct symbol *symbol)
{
    const enum role role = symbol_section(cubin, symbol)->role;

    return !symbol->owner && (symbol_type(symbol) == STT_OBJECT || symbol_type(symbol) == STT_CUDA_OBJECT) &&
           (role == ROLE_CONSTANTS || role == ROLE_GLOBAL_INIT || role == ROLE_GLOBAL || role == ROLE_SHARED);
}

bool variable_bytes(const struct cubin *cubin, const struct symbol *symbol, struct span *bytes)
{
    const struct symbol_entry *entry = &symbol->entry[SASS];
    const struct section *section = symbol_section(cubin, symbol);

    *bytes = span_of(NULL, entry->size);
    if (section_is_memory_only(section))
        return entry->size <= section->bytes.size;
    return span_slice(buffer_span(section->bytes), entry->value, entry->size, bytes);
}

static slot_list read_slots(struct arena *arena, const struct cubin *cubin)
{
    const uint32_t bank = cubin->module[SASS][ROLE_ADDRESSES];
    const struct span bytes = section_bytes(cubin, bank);
    slot_list slots = {0};
    struct relocation relocation;

    for (size_t at = 0; at + ADDRESS_SLOT_BYTES <= bytes.size; at += ADDRESS_SLOT_BYTES)
        LIST_PUSH(arena, slots, (struct slot){0, (int64_t)load64(bytes.data + at)});
    FOR_EACH_RELOCATION (relocation, cubin, bank)
        if (relocation.offset / ADDRESS_SLOT_BYTES < slots.count) {
            struct slot *slot = &slots.items[relocation.offset / ADDRESS_SLOT_BYTES];

            *slot = (struct slot){relocation.symbol, relocation.form == FORM_RELA ? relocation.addend : slot->addend};
        }
    return slots;
}

static uint32_t find_misplaced_constant(const struct pairing *p)
{
    const uint32_t bank = p->donor->module[SASS][ROLE_CONSTANTS];
    const uint64_t taken = section_size(p->target, p->target->module[SASS][ROLE_CONSTANTS]);

    if (!bank || cubin_is_relocatable(p->donor))
        return 0;
    for (uint32_t id = 1; id < p->donor->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(p->donor, id);

        if (symbol->entry[SASS].section != bank || !symbol_is_variable(p->donor, symbol) ||
            name_is_padding(symbol->name))
            continue;

        const uint32_t namesake = pairing_namesake_symbol(p, id);
        if (namesake == AMBIGUOUS ||
            (namesake ? symbol_at(p->target, namesake)->entry[SASS].value != symbol->entry[SASS].value
                      : symbol->entry[SASS].value < taken))
            return id;
    }
    return 0;
}

struct pairing pairing_begin(struct arena *arena, const struct cubin *target, const struct cubin *donor)
{
    struct pairing p = {
        .arena = arena,
        .target = target,
        .donor = donor,
        .comparisons = ARENA_NEW(arena, struct comparison, donor->functions.count),
        .scopes = scopes_find(arena, target, donor),
    };

    if (donor->module[SASS][ROLE_ADDRESSES]) {
        p.target_slots = read_slots(arena, target);
        p.donor_slots = read_slots(arena, donor);
    }
    p.misplaced_constant = find_misplaced_constant(&p);
    p.realigned = find_realigned_variables(&p);
    return p;
}

static bool same_code(const struct pairing *p, uint32_t target_function, uint32_t donor_function)
{
    return span_equal(section_bytes(p->target, function_at(p->target, target_function)->own[SASS][ROLE_CODE]),
                      section_bytes(p->donor, function_at(p->donor, donor_function)->own[SASS][ROLE_CODE]));
}

/* The nearest in scope, and of those the one whose whole name is the same. */
static uint32_t find_namesake(const struct pairing *p, uint32_t donor_symbol, bool functions_only)
{
    const char *name = symbol_at(p->donor, donor_symbol)->name;
    uint32_t found = 0;
    unsigned best = 0;

    for (const struct namesake *n = table_get(&p->target->keys, span_of_text(name_key(p->arena, name))); n;
         n = n->next) {
        if (functions_only && !symbol_function(p->target, n->symbol))
            continue;

        const enum visibility visibility = scopes_visibility(&p->scopes, p->target, n->symbol, p->donor, donor_symbol);
        const unsigned rank = 2 * visibility + text_equal(symbol_at(p->target, n->symbol)->name, name);
        if (visibility != HIDDEN && rank >= best) {
            found = rank == best || visibility == UNDECIDED ? AMBIGUOUS : n->symbol;
            best = rank;
        }
    }
    return found;
}

/* A linked module has a copy of each of the compiler's helpers for every file. Any equal one will do. */
static uint32_t find_equal_helper(const struct pairing *p, uint32_t donor_function)
{
    const char *name = function_at(p->donor, donor_function)->name;

    if (!name_is_compiler_helper(name))
        return 0;
    for (const struct namesake *n = cubin_namesakes(p->arena, p->target, name); n; n = n->next)
        if (symbol_function(p->target, n->symbol) &&
            same_code(p, symbol_function(p->target, n->symbol), donor_function))
            return n->symbol;
    return 0;
}

uint32_t pairing_namesake(struct pairing *p, uint32_t donor_function)
{
    struct comparison *known = &p->comparisons[donor_function];

    if (!known->namesake_known) {
        const uint32_t helper = find_equal_helper(p, donor_function);
        const uint32_t symbol = helper ? helper : find_namesake(p, function_at(p->donor, donor_function)->symbol, true);

        known->namesake = symbol == AMBIGUOUS ? AMBIGUOUS : symbol_function(p->target, symbol);
        known->namesake_known = true;
    }
    return known->namesake;
}

/* An empty string is all zeros, so it lies with the variables that have no initialiser. */
static bool is_compiler_data(const struct cubin *cubin, const struct symbol *symbol)
{
    const enum role role = symbol_section(cubin, symbol)->role;

    return (role == ROLE_GLOBAL_INIT || role == ROLE_GLOBAL) && name_is_compiler_data(symbol->name);
}

uint32_t pairing_namesake_symbol(const struct pairing *p, uint32_t donor_symbol)
{
    return is_compiler_data(p->donor, symbol_at(p->donor, donor_symbol)) ? pairing_equal_data(p, donor_symbol)
                                                                         : find_namesake(p, donor_symbol, false);
}

static bool all_zero(struct span bytes)
{
    for (size_t i = 0; bytes.data && i < bytes.size; i++)
        if (bytes.data[i])
            return false;
    return true;
}

static relocation_list pointers_in(const struct pairing *p, const struct cubin *cubin, const struct symbol *symbol)
{
    const struct symbol_entry *entry = &symbol->entry[SASS];

    return relocations_sorted(p->arena, cubin, entry->section, entry->value, entry->value + entry->size);
}

static bool same_referent(const struct pairing *p, uint32_t target_symbol, uint32_t donor_symbol, int depth);

// NOLINTNEXTLINE(misc-no-recursion): bounded by DEEPEST_DATA_COMPARED
static bool same_initialiser(const struct pairing *p, const struct symbol *ours, const struct symbol *theirs, int depth)
{
    struct span a, b;

    if (depth > DEEPEST_DATA_COMPARED || !variable_bytes(p->target, ours, &a) ||
        !variable_bytes(p->donor, theirs, &b) || a.size != b.size ||
        !(a.data && b.data ? same_apart_from_copy_offsets(p, a, b) : all_zero(a) && all_zero(b)))
        return false;

    const relocation_list left = pointers_in(p, p->target, ours), right = pointers_in(p, p->donor, theirs);
    bool same = left.count == right.count;
    for (size_t i = 0; same && i < left.count; i++)
        same = left.items[i].offset == right.items[i].offset && left.items[i].addend == right.items[i].addend &&
               same_referent(p, left.items[i].symbol, right.items[i].symbol, depth + 1);
    return same;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by DEEPEST_DATA_COMPARED
static bool same_referent(const struct pairing *p, uint32_t target_symbol, uint32_t donor_symbol, int depth)
{
    const struct symbol *ours = symbol_at(p->target, target_symbol), *theirs = symbol_at(p->donor, donor_symbol);

    if (is_compiler_data(p->donor, theirs))
        return ours->entry[SASS].size == theirs->entry[SASS].size && is_compiler_data(p->target, ours) &&
               same_initialiser(p, ours, theirs, depth);
    if (text_equal(ours->name, theirs->name))
        return true;
    /* Two files' copies of an inline function each use their own file's statics, but a static is never a global. */
    return text_equal(name_key(p->arena, ours->name), name_key(p->arena, theirs->name)) &&
           (symbol_is_local(ours) ||
            scopes_visibility(&p->scopes, p->target, target_symbol, p->donor, donor_symbol) >= VISIBLE_TO_ALL);
}

bool pairing_same_referent(const struct pairing *p, uint32_t target_symbol, uint32_t donor_symbol)
{
    return same_referent(p, target_symbol, donor_symbol, 0);
}

uint32_t pairing_equal_data(const struct pairing *p, uint32_t donor_symbol)
{
    const uint32_t namesake = find_namesake(p, donor_symbol, false);

    if (namesake && namesake != AMBIGUOUS && pairing_same_referent(p, namesake, donor_symbol))
        return namesake;
    for (uint32_t id = 1; id < p->target->symbols.count; id++)
        if (symbol_at(p->target, id)->entry[SASS].size == symbol_at(p->donor, donor_symbol)->entry[SASS].size &&
            pairing_same_referent(p, id, donor_symbol))
            return id;
    return 0;
}

bool pairing_same_slot(const struct pairing *p, size_t target_slot, size_t donor_slot)
{
    if (target_slot >= p->target_slots.count || donor_slot >= p->donor_slots.count)
        return false;

    const struct slot *ours = &p->target_slots.items[target_slot], *theirs = &p->donor_slots.items[donor_slot];
    if (ours->addend != theirs->addend || !pairing_same_referent(p, ours->symbol, theirs->symbol))
        return false;

    /* Two variables can share a key, and then only the exact name tells which is meant. */
    const struct symbol *symbol = symbol_at(p->donor, theirs->symbol);
    return !theirs->symbol || is_compiler_data(p->donor, symbol) ||
           pairing_namesake_symbol(p, theirs->symbol) == ours->symbol;
}

static const char *memory_space(const struct cubin *cubin, const struct symbol *symbol)
{
    const enum role role = symbol_section(cubin, symbol)->role;

    if (!symbol_is_variable(cubin, symbol))
        return "a function";
    if (role == ROLE_CONSTANTS)
        return "__constant__";
    if (role == ROLE_SHARED)
        return "__shared__";
    return (symbol->entry[SASS].other & STO_CUDA_MANAGED) ? "__managed__" : "__device__";
}

/* Whether the target's function pointers are positions in a table, as function_pointers.c describes. */
static bool numbers_its_functions(const struct pairing *p)
{
    if (cubin_recipe(p->arena, p->target).separate)
        return false;
    for (uint32_t id = 1; id < p->target->functions.count; id++)
        if (function_uses_pointers(p->arena, p->target, id))
            return true;
    return false;
}

enum mismatch { NO_MISMATCH, OTHER_MEMORY_SPACE, OTHER_SIZE, OTHER_INITIALISER };

static enum mismatch find_mismatch(const struct pairing *p, uint32_t target_symbol, uint32_t donor_symbol)
{
    const struct symbol *ours = symbol_at(p->target, target_symbol), *theirs = symbol_at(p->donor, donor_symbol);

    if (symbol_is_undefined(ours))
        return NO_MISMATCH;
    if (!text_equal(memory_space(p->target, ours), memory_space(p->donor, theirs)))
        return OTHER_MEMORY_SPACE;
    if (ours->entry[SASS].size != theirs->entry[SASS].size)
        return OTHER_SIZE;
    return same_initialiser(p, ours, theirs, 0) ? NO_MISMATCH : OTHER_INITIALISER;
}

static const char *describe_mismatch(const struct pairing *p, uint32_t target_symbol, uint32_t donor_symbol)
{
    const struct symbol *ours = symbol_at(p->target, target_symbol), *theirs = symbol_at(p->donor, donor_symbol);

    switch (find_mismatch(p, target_symbol, donor_symbol)) {
    case OTHER_MEMORY_SPACE:
        return arena_printf(p->arena, "variable " NAME_FORMAT " is %s in the program and %s in the replacement",
                            theirs->name, memory_space(p->target, ours), memory_space(p->donor, theirs));
    case OTHER_SIZE:
        return arena_printf(p->arena,
                            "variable " NAME_FORMAT " has %zu bytes in the program and %zu in the replacement",
                            theirs->name, (size_t)ours->entry[SASS].size, (size_t)theirs->entry[SASS].size);
    default:
        return arena_printf(p->arena, "variable " NAME_FORMAT " has another initialiser in the program", theirs->name);
    }
}

bool pairing_check_variable(const struct pairing *p, uint32_t target_symbol, uint32_t donor_symbol, struct error *err)
{
    static const char numbering[] =
        ". If it points to functions: without -rdc such values follow from which functions' addresses are taken and "
        "which kernels call through pointers, so keep those as they were";
    const enum mismatch mismatch = find_mismatch(p, target_symbol, donor_symbol);

    return mismatch == NO_MISMATCH ||
           refuse(err, "%s; declare it as the program does, or rename it to get a variable of your own%s",
                  describe_mismatch(p, target_symbol, donor_symbol),
                  mismatch == OTHER_INITIALISER && numbers_its_functions(p) ? numbering : "");
}

/* The first of the donor's variables that the target defines otherwise, or 0. */
static uint32_t find_mismatched_variable(const struct pairing *p)
{
    for (uint32_t id = 1; id < p->donor->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(p->donor, id);

        if (!symbol_is_variable(p->donor, symbol) || is_compiler_data(p->donor, symbol) ||
            name_is_padding(symbol->name) || symbol_section(p->donor, symbol)->role == ROLE_SHARED)
            continue;

        const uint32_t namesake = pairing_namesake_symbol(p, id);
        if (namesake && namesake != AMBIGUOUS && find_mismatch(p, namesake, id) != NO_MISMATCH)
            return id;
    }
    return 0;
}

bool pairing_check_variables(const struct pairing *p, struct error *err)
{
    const uint32_t id = find_mismatched_variable(p);

    return !id || pairing_check_variable(p, pairing_namesake_symbol(p, id), id, err);
}

const char *pairing_variable_difference(const struct pairing *p)
{
    const uint32_t id = find_mismatched_variable(p);

    return id ? describe_mismatch(p, pairing_namesake_symbol(p, id), id) : NULL;
}

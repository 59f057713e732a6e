/*
 * Gives relocatable code its offsets in bank 2, bank 3 and shared memory, when it goes into a finished module.
 *
 * Bank 2 and shared memory belong to the kernel, and a device function has one offset under all its callers. The code
 * that stays has its offsets baked in, with no symbols left to show them, so we only ever add after it. In
 * shared memory that would move the dynamic part, so there the new code must find its variables where they were.
 */
#include "base/limits.h"
#include "cubin/function.h"
#include "cubin/link_hints.h"
#include "cubin/notes.h"
#include "cubin/sass.h"
#include "splice/linking.h"
#include "splice/literals.h"

#define DYNAMIC_SHARED_ALIGNMENT 16u
#define LARGEST_SHARED_VARIABLE (1u << 20)

/* The call tree of a kernel that runs new code, and the layout that it is being given. */
struct tree {
    uint32_t kernel;
    struct literal_bank literals;
    uint64_t shared_size;
    uint32_t shared_from; /* the target's kernel whose shared memory it must have, for code that stays; or 0 */
    bool uses_shared;
    uint32_t shared_alignment;
};

typedef LIST(struct tree *) tree_list;

static bool borrows_shared(const struct tree *tree)
{
    return tree->shared_from && tree->shared_from != tree->kernel;
}

struct placement {
    struct splice *s;
    struct link_hints hints;
    tree_list *callers;       /* by donor function id */
    uint64_t *literal_base;   /* by donor function id */
    uint64_t *shared_offset;  /* by donor symbol id: the offset plus 1 */
    uint64_t common_shared;   /* the end of the variables that device functions use */
    const struct tree *mixed; /* from find_mixed_tree(); if there is one, no variable in shared memory moves */
};

static bool survey_tree(struct placement *p, struct tree *tree, const id_list *reached)
{
    struct splice *s = p->s;
    uint32_t literals_from;

    for (size_t i = 0; i < reached->count; i++)
        if (s->source[reached->items[i]])
            LIST_PUSH(s->arena, p->callers[s->source[reached->items[i]]], tree);
    if (!find_kept_layout(s, reached, ROLE_SHARED, &tree->shared_from) ||
        !find_kept_layout(s, reached, ROLE_LITERALS, &literals_from))
        return false;
    if (literals_from)
        tree->literals = literals_kept(s, literals_from, reached);
    return true;
}

static bool place_literals(struct placement *p, uint32_t donor_function)
{
    const tree_list *callers = &p->callers[donor_function];
    literal_bank_list banks = {0};

    for (size_t i = 0; i < callers->count; i++)
        LIST_PUSH(p->s->arena, banks, &callers->items[i]->literals);
    return literals_place(p->s, donor_function, &banks, &p->literal_base[donor_function]);
}

static bool place_shared_variable(struct placement *p, uint32_t donor_function, uint32_t donor_symbol)
{
    struct splice *s = p->s;
    const struct symbol *symbol = symbol_at(s->donor, donor_symbol);
    const struct symbol_entry *entry = &symbol->entry[SASS];
    const tree_list *callers = &p->callers[donor_function];
    const bool dynamic = symbol_is_undefined(symbol) && entry->size == 0;

    if ((symbol_is_undefined(symbol) && !dynamic) || entry->size > LARGEST_SHARED_VARIABLE ||
        entry->value > LIMIT_ALIGNMENT || (entry->value & (entry->value - 1)))
        return refuse(s->err, "shared variable " NAME_FORMAT " is defined in another file; " LINK_WHOLE_MODULE,
                      symbol->name);
    if (!dynamic && !p->shared_offset[donor_symbol]) {
        const bool private = symbol->owner && callers->count == 1;
        const uint64_t offset =
            align_up(max64(p->common_shared, private ? callers->items[0]->shared_size : 0), entry->value);

        p->shared_offset[donor_symbol] = offset + 1;
        if (!private)
            p->common_shared = offset + entry->size;
    }
    for (size_t i = 0; i < callers->count; i++) {
        struct tree *tree = callers->items[i];

        tree->uses_shared = true;
        tree->shared_alignment =
            max32(tree->shared_alignment, dynamic ? DYNAMIC_SHARED_ALIGNMENT : (uint32_t)entry->value);
        if (!dynamic)
            tree->shared_size = max64(tree->shared_size, p->shared_offset[donor_symbol] - 1 + entry->size);
    }
    return true;
}

/* The module's variables come first, since they have one offset under all kernels, and then each kernel's own. */
static bool place_shared(struct placement *p, bool owned)
{
    const struct splice *s = p->s;
    struct relocation relocation;

    for (size_t i = 0; i < s->moves.count; i++)
        FOR_EACH_RELOCATION (relocation, s->donor,
                             function_at(s->donor, s->moves.items[i].donor)->own[SASS][ROLE_CODE]) {
            const struct symbol *symbol = symbol_at(s->donor, relocation.symbol);

            if (symbol_is_shared(symbol) && (symbol->owner != 0) == owned &&
                !place_shared_variable(p, s->moves.items[i].donor, relocation.symbol))
                return false;
        }
    return true;
}

static bool names_dynamic_shared(const struct cubin *cubin, const struct function *function)
{
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, function->own[SASS][ROLE_CODE])
        if (symbol_is_shared(symbol_at(cubin, relocation.symbol)) &&
            symbol_is_undefined(symbol_at(cubin, relocation.symbol)))
            return true;
    return false;
}

/* Dynamic shared memory starts where the static ends, so the kernels over one user of it must end together. */
static void level_dynamic_starts(struct placement *p)
{
    const struct splice *s = p->s;

    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < s->moves.count; i++) {
            const tree_list *callers = &p->callers[s->moves.items[i].donor];
            uint64_t start = 0;

            if (!names_dynamic_shared(s->donor, function_at(s->donor, s->moves.items[i].donor)))
                continue;
            for (size_t j = 0; j < callers->count; j++)
                start = max64(start, align_up(callers->items[j]->shared_size, DYNAMIC_SHARED_ALIGNMENT));
            for (size_t j = 0; j < callers->count; j++) {
                grew |= callers->items[j]->shared_size != start;
                callers->items[j]->shared_size = start;
            }
        }
    }
}

static bool names_shared(const struct cubin *cubin, const struct function *function)
{
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, function->own[SASS][ROLE_CODE])
        if (symbol_is_shared(symbol_at(cubin, relocation.symbol)))
            return true;
    return false;
}

/* One under which both new code and code that stays use shared memory, or NULL. */
static const struct tree *find_mixed_tree(const struct placement *p)
{
    const struct splice *s = p->s;

    for (size_t i = 0; i < s->moves.count; i++) {
        const tree_list *callers = &p->callers[s->moves.items[i].donor];

        for (size_t j = 0; j < callers->count; j++)
            if (callers->items[j]->shared_from &&
                names_shared(s->donor, function_at(s->donor, s->moves.items[i].donor)))
                return callers->items[j];
    }
    return NULL;
}

/* A pin covers the code of its function, and of all that this calls by name. */
static bool is_covered_by_pins(struct splice *s, uint32_t function)
{
    id_list reached = {0};

    for (size_t i = 0; i < s->pair_count; i++) {
        call_graph_reach_directly(splice_target_calls(s), s->pairs[i].target, &reached);
        if (call_graph_reached(splice_target_calls(s), function))
            return true;
    }
    return false;
}

/* A hint counts if it was read from code that the target is known to have, and that each of these kernels called. */
static bool place_holds_under(struct splice *s, const struct shared_place *place, const tree_list *trees)
{
    const uint32_t named = place->function < s->donor->symbols.count ? symbol_function(s->donor, place->function) : 0;
    const uint32_t witness = named ? pairing_namesake(s->pairing, named) : 0;
    id_list callers = {0};

    if (!witness || witness == AMBIGUOUS || !is_covered_by_pins(s, witness))
        return false;
    call_graph_reach_back(splice_target_calls(s), witness, &callers);
    for (size_t i = 0; i < trees->count; i++)
        if (!call_graph_reached(splice_target_calls(s), trees->items[i]->kernel) || borrows_shared(trees->items[i]))
            return false;
    return true;
}

#define NO_RECORD "it uses shared memory, and linking left no record of how kernel " NAME_FORMAT " lays out its own"

static bool refuse_mixed_tree(const struct placement *p)
{
    const char *kernel = function_at(p->s->target, p->mixed->kernel)->name;

    /* Only `build` writes notes, and it tries a link of the one file by itself. */
    if (cubin_own_notes(p->s->donor).size)
        return refuse(p->s->err,
                      NO_RECORD "; " LINK_WHOLE_MODULE
                                ". With --original, that is needed only if the __shared__ variables change",
                      kernel);
    return refuse_as_compiled(p->s->err, LINK_IT, NO_RECORD, kernel);
}

static bool find_old_place(struct placement *p, uint32_t donor_function, uint32_t donor_symbol, uint64_t *offset)
{
    const tree_list *callers = &p->callers[donor_function];

    for (size_t i = 0; i < p->hints.places.count; i++) {
        const struct shared_place *place = &p->hints.places.items[i];

        if (place->variable != donor_symbol || !place_holds_under(p->s, place, callers))
            continue;
        for (size_t j = 0; j < callers->count; j++)
            callers->items[j]->shared_from = callers->items[j]->kernel;
        *offset = place->offset;
        return true;
    }
    return refuse_mixed_tree(p);
}

static bool find_offset(struct placement *p, uint32_t donor_function, uint32_t donor_symbol, unsigned *bank,
                        uint64_t *offset)
{
    struct splice *s = p->s;
    const struct symbol *symbol = symbol_at(s->donor, donor_symbol);
    const tree_list *callers = &p->callers[donor_function];

    *bank = BANK_LITERALS;
    if (symbol_is_shared(symbol) && p->mixed)
        return find_old_place(p, donor_function, donor_symbol, offset);
    if (symbol_is_shared(symbol)) {
        /* Dynamic shared memory has no place of its own: it starts where the static ends. */
        if (p->shared_offset[donor_symbol])
            *offset = p->shared_offset[donor_symbol] - 1;
        else
            *offset = callers->count ? callers->items[0]->shared_size : 0;
        return true;
    }
    if (symbol->owner == donor_function && symbol_section(s->donor, symbol)->role == ROLE_LITERALS) {
        *offset = p->literal_base[donor_function] + symbol->entry[SASS].value;
        return true;
    }

    const struct symbol *bound = symbol_at(s->result, s->symbol_map[donor_symbol]);
    *bank = BANK_VARIABLES;
    *offset = bound->entry[SASS].value;
    return symbol_section(s->result, bound)->role == ROLE_CONSTANTS ||
           refuse(s->err,
                  "it needs " NAME_FORMAT " as a __constant__, which the program's module does not have; define "
                  "it in the replacement",
                  symbol->name);
}

/* The capsule holds most offsets again, and starts with zeros there. Only nvlink knows where, unless a hint tells. */
static bool resolve_in_capsule(const struct placement *p, const struct function *from, struct buffer *capsule,
                               const struct relocation *relocation, uint64_t offset)
{
    for (size_t i = 0; i < p->hints.fields.count; i++) {
        const struct capsule_field *field = &p->hints.fields.items[i];

        if (field->function == from->symbol && field->relocation == relocation->offset)
            return !field->position || link_resolve_in_capsule(buffer_edit(p->s->arena, capsule), capsule->size,
                                                               field->position, relocation, offset);
    }
    return offset + (uint64_t)relocation->addend == 0;
}

static bool resolve_code(struct placement *p, const struct move *move, enum side side)
{
    struct splice *s = p->s;
    const struct function *from = function_at(s->donor, move->donor);
    struct buffer *code = &section_at(s->result, function_at(s->result, move->result)->own[side][ROLE_CODE])->bytes;
    struct relocation relocation;
    unsigned bank;
    uint64_t offset;

    FOR_EACH_RELOCATION (relocation, s->donor, from->own[side][ROLE_CODE]) {
        const char *name = symbol_at(s->donor, relocation.symbol)->name;

        if (link_action(s->donor, &relocation) != LINK_RESOLVE)
            continue;
        if (!find_offset(p, move->donor, relocation.symbol, &bank, &offset))
            return false;
        if (side == MERCURY && !resolve_in_capsule(p, from, code, &relocation, offset))
            return refuse_as_compiled(
                s->err, LINK_IT, "it uses " NAME_FORMAT ", whose offset would also have to go into its Mercury capsule",
                name);
        if (side == SASS && !link_resolve(buffer_edit(s->arena, code), code->size, &relocation, bank, offset))
            return refuse_as_compiled(s->err, LINK_IT, "the offset of " NAME_FORMAT " does not fit its instruction",
                                      name);
    }
    return true;
}

static void finish_tree(struct splice *s, const struct tree *tree)
{
    const struct buffer shared = {.size = tree->shared_size + cubin_reserved_shared(s->result)};
    /* One `extern __shared__` in a file gives all its kernels an empty section. */
    const bool stays_empty = !s->source[tree->kernel] && !tree->uses_shared &&
                             !function_static_shared(s->target, function_at(s->target, tree->kernel));

    literals_install(s, tree->kernel, &tree->literals);
    if (borrows_shared(tree)) {
        const struct section *lent =
            section_at(s->target, function_at(s->target, tree->shared_from)->own[SASS][ROLE_SHARED]);

        set_layout_section(s, tree->kernel, ROLE_SHARED, &(struct buffer){.size = lent->bytes.size}, lent->alignment);
    }
    if (!tree->shared_from && !stays_empty)
        set_layout_section(s, tree->kernel, ROLE_SHARED, tree->uses_shared ? &shared : NULL, tree->shared_alignment);
}

bool resolve_offsets(struct splice *s, struct call_graph *calls, const id_list *kernels)
{
    struct placement p = {
        .s = s,
        .hints = link_hints_read(s->arena, s->donor),
        .callers = ARENA_NEW(s->arena, tree_list, s->donor->functions.count),
        .literal_base = ARENA_NEW(s->arena, uint64_t, s->donor->functions.count),
        .shared_offset = ARENA_NEW(s->arena, uint64_t, s->donor->symbols.count),
    };
    struct tree *trees = ARENA_NEW(s->arena, struct tree, kernels->count);
    id_list reached = {0};

    for (size_t i = 0; i < kernels->count; i++) {
        trees[i].kernel = kernels->items[i];
        call_graph_reach(calls, kernels->items[i], &reached);
        if (!survey_tree(&p, &trees[i], &reached))
            return false;
    }
    for (size_t i = 0; i < s->moves.count; i++)
        if (!place_literals(&p, s->moves.items[i].donor))
            return false;
    p.mixed = find_mixed_tree(&p);
    if (!p.mixed && (!place_shared(&p, false) || !place_shared(&p, true)))
        return false;
    level_dynamic_starts(&p);
    for (size_t i = 0; i < s->moves.count; i++)
        FOR_EACH_SIDE (side)
            if (!resolve_code(&p, &s->moves.items[i], side))
                return false;
    for (size_t i = 0; i < kernels->count; i++)
        finish_tree(s, &trees[i]);
    return true;
}

/*
 * Gives relocatable code its offsets in bank 2, bank 3 and shared memory, when it goes into a finished module.
 *
 * Bank 2 and shared memory belong to the kernel, and a device function has one offset under all its callers. The code
 * that stays has its offsets baked in, with no symbols left to show them, so we only ever add after it.
 */
#include "base/limits.h"
#include "cubin/function.h"
#include "cubin/sass.h"
#include "splice/linking.h"
#include "splice/passes.h"

#define LINK_IT "link it first, as `cubinshim build` and `nvcc -dlink -cubin` do, and replace the calling kernels"
#define DYNAMIC_SHARED_ALIGNMENT 16u
#define LARGEST_SHARED_VARIABLE (1u << 20)

/* A kernel that runs new code. */
struct tree {
    uint32_t kernel;
    struct buffer literals;
    uint64_t shared_size;
    bool keeps_shared; /* code that stays may use its shared memory */
    bool uses_shared;
    uint32_t alignment[OWNED_ROLES];
};

typedef LIST(struct tree *) tree_list;

struct placement {
    struct splice *s;
    tree_list *callers;      /* by donor function id */
    uint64_t *literal_base;  /* by donor function id */
    uint64_t *shared_offset; /* by donor symbol id: the offset plus 1 */
    uint64_t common_shared;  /* the end of the variables that device functions use */
};

static bool survey_tree(struct placement *p, struct tree *tree, const id_list *reached)
{
    struct splice *s = p->s;
    const struct function *old = function_at(s->target, tree->kernel);
    id_list dependent = {0}, before = {0};

    for (size_t i = 0; i < reached->count; i++) {
        const uint32_t id = reached->items[i];

        if (s->source[id]) {
            LIST_PUSH(s->arena, p->callers[s->source[id]], tree);
            continue;
        }

        const bool shared = depends_on_layout(splice_target_calls(s), id, ROLE_SHARED);
        const bool literals = depends_on_layout(splice_target_calls(s), id, ROLE_LITERALS);
        tree->keeps_shared |= shared;
        if (literals)
            tree->literals = buffer_borrow(section_bytes(s->target, old->own[SASS][ROLE_LITERALS]));
        if ((shared || literals) && id != tree->kernel)
            LIST_PUSH(s->arena, dependent, id);
    }

    if (dependent.count)
        call_graph_reach(splice_target_calls(s), tree->kernel, &before);
    for (size_t i = 0; i < dependent.count; i++)
        if (!call_graph_reached(splice_target_calls(s), dependent.items[i]))
            return refuse(s->err,
                          "kernel " NAME_FORMAT " would now call " NAME_FORMAT ", which may use the shared memory "
                          "or literals of other kernels; " LINK_WHOLE_MODULE,
                          old->name, function_at(s->target, dependent.items[i])->name);
    return true;
}

static bool all_hold(const tree_list *trees, uint64_t offset, struct span bytes)
{
    struct span held;

    for (size_t i = 0; i < trees->count; i++)
        if (!span_slice(buffer_span(trees->items[i]->literals), offset, bytes.size, &held) || !span_equal(held, bytes))
            return false;
    return true;
}

/* Most edits leave the literals alone, and then a bank that stays has them already. Otherwise they go at its end. */
static uint64_t find_literal_base(const tree_list *callers, const struct section *literals)
{
    const uint64_t alignment = max32(literals->alignment, 1);
    uint64_t end = 0, base = 0;

    for (size_t i = 0; i < callers->count; i++)
        end = max64(end, align_up(callers->items[i]->literals.size, alignment));
    while (base < min64(end, CONSTANT_BANK_BYTES) && !all_hold(callers, base, buffer_span(literals->bytes)))
        base += alignment;
    return base;
}

static bool place_literals(struct placement *p, uint32_t donor_function)
{
    struct splice *s = p->s;
    const struct function *function = function_at(s->donor, donor_function);
    const struct section *literals = section_at(s->donor, function->own[SASS][ROLE_LITERALS]);
    const tree_list *callers = &p->callers[donor_function];

    if (!function->own[SASS][ROLE_LITERALS])
        return true;
    /* Mercury has its own copy of the kernel's bank, whose relocations we cannot merge. */
    if (cubin_has_mercury(s->donor))
        return refuse_as_compiled(s->err, LINK_IT,
                                  NAME_FORMAT " has a jump table or literals, which its Mercury capsule holds too",
                                  function->name);

    const uint64_t base = find_literal_base(callers, literals);
    for (size_t i = 0; i < callers->count; i++) {
        struct tree *tree = callers->items[i];

        buffer_put(s->arena, &tree->literals, base, buffer_span(literals->bytes));
        tree->alignment[ROLE_LITERALS] = max32(tree->alignment[ROLE_LITERALS], literals->alignment);
    }
    p->literal_base[donor_function] = base;
    return base + literals->bytes.size <= CONSTANT_BANK_BYTES || refuse(s->err, "its literals do not fit in 64 KiB");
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

        if (tree->keeps_shared)
            return refuse_as_compiled(s->err, LINK_IT,
                                      "it uses shared memory, and linking left no record of how kernel " NAME_FORMAT
                                      " lays out its own",
                                      function_at(s->target, tree->kernel)->name);
        tree->uses_shared = true;
        tree->alignment[ROLE_SHARED] =
            max32(tree->alignment[ROLE_SHARED], dynamic ? DYNAMIC_SHARED_ALIGNMENT : (uint32_t)entry->value);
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

static bool find_offset(struct placement *p, uint32_t donor_function, uint32_t donor_symbol, unsigned *bank,
                        uint64_t *offset)
{
    struct splice *s = p->s;
    const struct symbol *symbol = symbol_at(s->donor, donor_symbol);
    const tree_list *callers = &p->callers[donor_function];

    *bank = BANK_LITERALS;
    if (symbol_is_shared(symbol)) {
        *offset = p->shared_offset[donor_symbol] ? p->shared_offset[donor_symbol] - 1
                  : callers->count               ? callers->items[0]->shared_size
                                                 : 0;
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
        /* The capsule holds each offset again, at a place that only nvlink knows, and starts with zeros there. */
        if (side == MERCURY && offset + (uint64_t)relocation.addend != 0)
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

    set_layout_section(s, tree->kernel, ROLE_LITERALS, tree->literals.size ? &tree->literals : NULL,
                       tree->alignment[ROLE_LITERALS]);
    if (!tree->keeps_shared && !stays_empty)
        set_layout_section(s, tree->kernel, ROLE_SHARED, tree->uses_shared ? &shared : NULL,
                           tree->alignment[ROLE_SHARED]);
}

bool resolve_offsets(struct splice *s, struct call_graph *calls, const id_list *kernels)
{
    struct placement p = {
        .s = s,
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
    if (!place_shared(&p, false) || !place_shared(&p, true))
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

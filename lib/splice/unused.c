/* Removes the callees that only the old bodies used, as the compiler or the linker would have. */
#include "splice/passes.h"

static bool is_referrer(const struct section *section)
{
    return !section->removed && section->side == SASS && (section->flags & SHF_ALLOC);
}

/* Adds `change` to the count of each function that the section's relocations name, and notes those that reach 0. */
static void count_references(const struct splice *s, const struct cubin *cubin, uint32_t section, int change,
                             int *references, id_list *unused)
{
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, section) {
        const uint32_t callee = symbol_function(cubin, relocation.symbol);

        if (callee && callee != section_at(cubin, section)->owner && (references[callee] += change) == 0)
            LIST_PUSH(s->arena, *unused, callee);
    }
}

static void remove_function(struct splice *s, uint32_t id)
{
    struct function *function = function_at(s->result, id);

    function->removed = true;
    for (uint32_t symbol = function->first_owned; symbol; symbol = symbol_at(s->target, symbol)->next_owned)
        cubin_blank_symbol(s->result, symbol);
    cubin_blank_symbol(s->result, function->symbol);
    FOR_EACH_SIDE (side)
        for (enum role role = 0; role < OWNED_ROLES; role++)
            if (function->own[side][role])
                cubin_remove_section(s->result, function->own[side][role]);
}

static bool is_removable(struct splice *s, uint32_t id)
{
    const struct function *function = function_at(s->result, id);

    /* Before linking, other files may call a global function. */
    return !function->kernel && !function->removed && !function->foreign_section && !s->source[id] &&
           (!cubin_is_relocatable(s->target) || symbol_is_local(symbol_at(s->target, function->symbol)));
}

void remove_unused_callees(struct splice *s)
{
    id_list candidates = {0}, unused = {0};
    struct relocation relocation;

    for (size_t i = 0; i < s->moves.count; i++)
        if (s->moves.items[i].result < s->target->functions.count)
            FOR_EACH_RELOCATION (relocation, s->target,
                                 function_at(s->target, s->moves.items[i].result)->own[SASS][ROLE_CODE]) {
                const uint32_t callee = symbol_function(s->target, relocation.symbol);

                if (callee && is_removable(s, callee))
                    LIST_PUSH(s->arena, candidates, callee);
            }
    if (!candidates.count)
        return;

    int *references = ARENA_NEW(s->arena, int, s->result->functions.count);
    for (uint32_t id = 1; id < s->result->sections.count; id++)
        if (is_referrer(section_at(s->result, id)))
            count_references(s, s->result, id, +1, references, &unused);
    for (size_t i = 0; i < candidates.count; i++)
        if (references[candidates.items[i]] == 0)
            LIST_PUSH(s->arena, unused, candidates.items[i]);
    for (size_t i = 0; i < unused.count; i++) {
        const uint32_t id = unused.items[i];

        if (!is_removable(s, id))
            continue;
        count_references(s, s->result, function_at(s->result, id)->own[SASS][ROLE_CODE], -1, references, &unused);
        remove_function(s, id);
    }
}

/* Binds the donor's symbols to the result's, adding what the target lacks. */
#include "base/text.h"
#include "cubin/define_symbols.h"
#include "cubin/names.h"
#include "splice/passes.h"

uint32_t splice_new_symbol(struct splice *s)
{
    return s->spare_symbols.count ? s->spare_symbols.items[--s->spare_symbols.count] : cubin_add_symbol(s->result);
}

static bool name_is_taken(const struct splice *s, const char *name)
{
    for (const struct namesake *n = table_get(&s->target->names, span_of_text(name)); n; n = n->next)
        if (!splice_drops_symbol(s, n->symbol) || symbol_function(s->target, n->symbol))
            return true;
    return table_get(&s->added_names, span_of_text(name));
}

const char *splice_unique_name(struct splice *s, const char *name)
{
    static const char numbered[] = "$__internal_";
    const char *unique = name;

    /* nvlink finds a helper's register count by its name, and wants the form $__internal_N_$name. */
    for (size_t number = s->result->symbols.count; name_is_taken(s, unique); number++)
        if (text_starts_with(name, numbered))
            unique = arena_printf(s->arena, "%s%zu%s", numbered, number,
                                  name + strlen(numbered) + strspn(name + strlen(numbered), "0123456789"));
        else
            unique = arena_printf(s->arena, "%s$copy%zu", name, number);
    table_add(s->arena, &s->added_names, span_of_text(unique));
    return unique;
}

void splice_convert_symbol(const struct splice *s, const struct symbol *from, const uint32_t sections[SIDES],
                           struct symbol_entry entry[SIDES])
{
    FOR_EACH_SIDE (side) {
        const bool shares_section = from->entry[side].section == from->entry[SASS].section;

        entry[side] = from->entry[side];
        entry[side].section = from->entry[side].section ? sections[shares_section ? SASS : side] : 0;
    }
    if (s->links && symbol_type(from) == STT_CUDA_OBJECT) {
        entry[SASS].info = (uint8_t)ELF64_ST_INFO(ELF64_ST_BIND(entry[SASS].info), STT_OBJECT);
        entry[SASS].other &= (uint8_t)~STO_CUDA_SPACE_MASK;
    }
}

static uint32_t add_callee(struct splice *s, uint32_t donor_function, bool private_copy)
{
    const struct function *from = function_at(s->donor, donor_function);
    const uint32_t namesake = private_copy ? 0 : pairing_namesake_symbol(s->pairing, from->symbol);
    /* Before linking, the target may only declare it, and then another file defines it. */
    const bool local = private_copy || namesake;
    const char *name = splice_unique_name(s, from->name);
    const uint32_t id = splice_new_symbol(s);
    struct symbol_entry entry[SIDES];

    splice_convert_symbol(s, symbol_at(s->donor, from->symbol), (uint32_t[SIDES]){0}, entry);
    FOR_EACH_SIDE (side)
        if (local && entry[side].info)
            entry[side].info = ELF64_ST_INFO(STB_LOCAL, STT_FUNC);
    cubin_set_symbol(s->result, id, name, entry);
    LIST_PUSH(s->arena, s->result->functions, (struct function){.name = name, .symbol = id});
    symbol_at(s->result, id)->owner = (uint32_t)s->result->functions.count - 1;
    splice_add_move(s, donor_function, symbol_at(s->result, id)->owner);
    return id;
}

/* The donor's code was compiled for the donor's callee. Where the target's differs, it gets a copy of its own. */
static uint32_t bind_callee(struct splice *s, uint32_t donor_function)
{
    const struct function *callee = function_at(s->donor, donor_function);
    const struct comparison *comparison = pairing_compare(s->pairing, donor_function);

    if (comparison->likeness == LIKENESS_SAME && comparison->namesake && !s->source[comparison->namesake])
        return function_at(s->target, comparison->namesake)->symbol;
    if (callee->kernel) {
        error_set(s->err, ERROR_REFUSED,
                  "it launches or names kernel " NAME_FORMAT ", which the program has not, or not "
                  "as it is here; replace that too, or rebuild the program",
                  callee->name);
        return 0;
    }
    return add_callee(s, donor_function, comparison->namesake != 0);
}

static uint32_t bind_undefined(struct splice *s, uint32_t donor_symbol)
{
    const struct symbol *from = symbol_at(s->donor, donor_symbol);
    uint32_t id = pairing_namesake_symbol(s->pairing, donor_symbol);
    struct symbol_entry entry[SIDES];

    if (id == AMBIGUOUS || (!id && s->links && !symbol_is_defined_by_loader(from))) {
        error_set(s->err, ERROR_REFUSED,
                  "it needs " NAME_FORMAT ", which the program's module %s; define it in the "
                  "replacement",
                  from->name, id ? "has several of" : "does not have");
        return 0;
    }
    if (!id) {
        id = splice_new_symbol(s);
        splice_convert_symbol(s, from, (uint32_t[SIDES]){0}, entry);
        /* As nvlink leaves it. */
        FOR_EACH_SIDE (side)
            if (s->links && cubin_has_mercury(s->result) && symbol_is_reserved_shared(from) && entry[side].info)
                entry[side].info = ELF64_ST_INFO(STB_GLOBAL, STT_CUDA_OBJECT);
        cubin_set_symbol(s->result, id, from->name, entry);
    }
    return id;
}

uint32_t bind_symbol(struct splice *s, uint32_t donor_symbol)
{
    const struct symbol *symbol = symbol_at(s->donor, donor_symbol);
    uint32_t *bound = &s->symbol_map[donor_symbol];

    if (*bound)
        return *bound;
    if (symbol_function(s->donor, donor_symbol))
        return *bound = bind_callee(s, symbol->owner);
    if (symbol_is_undefined(symbol))
        return *bound = bind_undefined(s, donor_symbol);
    if (symbol_is_variable(s->donor, symbol))
        return *bound = bind_variable(s, donor_symbol);
    error_set(s->err, ERROR_REFUSED,
              "it refers to " NAME_FORMAT ", a kind of symbol that is not understood; avoid "
              "texture and surface references, or rebuild the program",
              symbol->name);
    return 0;
}

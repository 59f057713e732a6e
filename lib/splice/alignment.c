#include "splice/alignment.h"

#include "cubin/names.h"
#include "splice/passes.h"

#include <stdlib.h>

struct placed {
    uint64_t offset, size;
    uint32_t symbol;
    uint32_t namesake; /* 0 for a new one */
};

typedef LIST(struct placed) placed_list;

static bool is_aligned(const struct cubin *cubin, uint32_t id, uint64_t alignment)
{
    const struct symbol *symbol = symbol_at(cubin, id);

    return symbol->entry[SASS].value % alignment == 0 && symbol_section(cubin, symbol)->alignment >= alignment;
}

static int compare_offsets(const void *left, const void *right)
{
    const struct placed *a = left, *b = right;

    return compare64(a->offset, b->offset);
}

static placed_list list_variables(const struct pairing *p, uint32_t section)
{
    placed_list variables = {0};

    for (uint32_t id = 1; section && id < p->donor->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(p->donor, id);

        if (symbol->entry[SASS].section != section || !symbol_is_variable(p->donor, symbol))
            continue;

        const uint32_t namesake =
            name_is_compiler_data(symbol->name) || name_is_padding(symbol->name) ? 0 : pairing_namesake_symbol(p, id);
        const bool shared = namesake != AMBIGUOUS && symbol_is_variable(p->target, symbol_at(p->target, namesake));
        LIST_PUSH(p->arena, variables,
                  (struct placed){symbol->entry[SASS].value, symbol->entry[SASS].size, id, shared ? namesake : 0});
    }
    if (variables.count > 1)
        qsort(variables.items, variables.count, sizeof *variables.items, compare_offsets);
    return variables;
}

/* A section is aligned for one of the variables that lie at a multiple of its alignment. */
static void blame_for_section(const struct pairing *p, const placed_list *variables, uint64_t alignment,
                              realignment_list *found)
{
    bool any_large = false;

    for (size_t i = 0; i < variables->count; i++) {
        const struct placed *variable = &variables->items[i];

        if (variable->offset % alignment)
            continue;
        if (!variable->namesake || is_aligned(p->target, variable->namesake, alignment))
            return;
        any_large |= variable->size >= alignment;
    }
    for (size_t i = 0; i < variables->count; i++)
        if (variables->items[i].offset % alignment == 0 && (!any_large || variables->items[i].size >= alignment))
            LIST_PUSH(p->arena, *found, (struct realignment){variables->items[i].symbol, alignment});
}

/* ptxas leaves a gap only before a variable whose alignment is larger than it. */
static void blame_for_gaps(const struct pairing *p, const placed_list *variables, uint64_t most,
                           realignment_list *found)
{
    for (size_t i = 1; i < variables->count; i++) {
        const struct placed *variable = &variables->items[i], *previous = variable - 1;
        const uint64_t gap = variable->offset - min64(variable->offset, previous->offset + previous->size);
        uint64_t alignment = 1;

        while (alignment <= gap && alignment < most)
            alignment *= 2;
        if (variable->namesake && variable->offset % alignment == 0 &&
            !is_aligned(p->target, variable->namesake, alignment))
            LIST_PUSH(p->arena, *found, (struct realignment){variable->symbol, alignment});
    }
}

realignment_list find_realigned_variables(const struct pairing *p)
{
    static const enum role roles[] = {ROLE_GLOBAL, ROLE_GLOBAL_INIT, ROLE_CONSTANTS};
    realignment_list found = {0};

    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const uint32_t section = p->donor->module[SASS][roles[i]], alignment = section_at(p->donor, section)->alignment;

        if (alignment <= 1)
            continue;

        const placed_list variables = list_variables(p, section);
        blame_for_section(p, &variables, alignment, &found);
        /* nvlink leaves gaps between files too. */
        if (!cubin_joins_files(p->donor))
            blame_for_gaps(p, &variables, alignment, &found);
    }
    return found;
}

bool realign_variables(struct splice *s)
{
    for (size_t i = 0; i < s->pairing->realigned.count; i++) {
        const struct realignment *wanted = &s->pairing->realigned.items[i];
        const uint32_t id = bind_symbol(s, wanted->symbol);

        if (!id)
            return false;
        FOR_EACH_SIDE (side) {
            const uint32_t home = symbol_at(s->result, id)->entry[side].section;

            if (home && home < s->result->sections.count)
                section_at(s->result, home)->alignment =
                    max32(section_at(s->result, home)->alignment, (uint32_t)wanted->alignment);
        }
        if (!is_aligned(s->result, id, wanted->alignment))
            return refuse(s->err,
                          "variable " NAME_FORMAT " is aligned to %zu bytes, and in the program it is not; declare it "
                          "as the program does, or rename it to get a variable of your own",
                          symbol_at(s->donor, wanted->symbol)->name, (size_t)wanted->alignment);
    }
    return true;
}

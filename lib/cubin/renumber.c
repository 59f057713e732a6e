#include "cubin/renumber.h"

#include "cubin/write.h"

/* With only what a file says of it. */
static struct section carried_section(const struct cubin *cubin, uint32_t id, const uint32_t *index)
{
    const struct section *old = section_at(cubin, id);

    return (struct section){.name = old->name,
                            .bytes = buffer_borrow(section_bytes(cubin, id)),
                            .flags = old->flags,
                            .address = old->address,
                            .name_offset = old->name_offset,
                            .type = old->type,
                            .link = index[old->link],
                            .info = section_info_is_section(old) ? index[old->info] : old->info,
                            .alignment = old->alignment,
                            .entry_size = old->entry_size,
                            .slack = old->slack,
                            .position = old->position,
                            .alias_of = index[old->alias_of],
                            .role = ROLE_OTHER,
                            .unplaced = old->unplaced};
}

struct cubin *cubin_with_sections(struct arena *arena, const struct cubin *cubin, const uint32_t *order, uint32_t count,
                                  const uint32_t *index)
{
    struct cubin *fresh = arena_alloc(arena, sizeof *fresh);

    *fresh = (struct cubin){.arena = arena,
                            .header = cubin->header,
                            .style = cubin->style,
                            .layout_understood = cubin->layout_understood,
                            .sections = {arena_alloc(arena, count * sizeof(struct section)), count, count},
                            .ordered_sections = count,
                            .section_names = index[cubin->section_names],
                            .flagged_note = index[cubin->flagged_note]};
    for (uint32_t id = 0; id < count; id++)
        *section_at(fresh, id) = carried_section(cubin, order[id], index);
    return fresh;
}

struct symbol *cubin_carry_symbol(struct cubin *into, const struct symbol *symbol, const uint32_t *index)
{
    struct symbol carried = {.name = symbol->name};

    FOR_EACH_SIDE (side) {
        carried.entry[side] = symbol->entry[side];
        if (symbol->entry[side].section < SPECIAL_SECTION(0))
            carried.entry[side].section = index[symbol->entry[side].section];
    }
    LIST_PUSH(into->arena, into->symbols, carried);
    return symbol_at(into, (uint32_t)into->symbols.count - 1);
}

struct cubin *cubin_reconnect(struct arena *arena, const struct cubin *cubin, struct error *err)
{
    struct layout layout;

    if (!cubin_lay_out(arena, cubin, &layout, err))
        return NULL;

    struct cubin *fresh = cubin_with_sections(arena, cubin, layout.order, layout.count, layout.index);
    fresh->mercury_symbols = cubin->mercury_symbols;
    fresh->symbols.items = arena_alloc(arena, cubin->symbols.count * sizeof(struct symbol));
    fresh->symbols.capacity = cubin->symbols.count;
    for (uint32_t id = 0; id < cubin->symbols.count; id++) {
        struct symbol *symbol = cubin_carry_symbol(fresh, symbol_at(cubin, id), layout.index);

        if (id >= cubin->mercury_symbols)
            symbol->entry[MERCURY] = (struct symbol_entry){0};
    }
    return cubin_connect(fresh, err) ? fresh : NULL;
}

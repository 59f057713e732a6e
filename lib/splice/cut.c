/* Chooses the sections and symbols that stay, and packs the data. */
#include "splice/cut.h"

#include "base/text.h"
#include "cubin/names.h"
#include "cubin/renumber.h"
#include "splice/cutter.h"
#include "splice/pairing.h"
#include "splice/share_state.h"

#include <stdlib.h>

static bool is_global_memory(enum role role)
{
    return role == ROLE_GLOBAL || role == ROLE_GLOBAL_INIT;
}

static bool is_imported(const struct cutter *c, uint32_t id)
{
    return state_is_global(c->whole, id) && state_is_programs(c->whole, id, c->program);
}

static int compare_pieces(const void *a, const void *b)
{
    return compare64(((const struct piece *)a)->start, ((const struct piece *)b)->start);
}

/* Each stays as aligned as it was. A variable gets all that it could have, since later code may come to share it. */
static void place_pieces(struct cutter *c, piece_list *pieces, enum role role)
{
    const struct section *section = section_at(c->whole, c->whole->module[SASS][role]);
    const struct span all = buffer_span(section->bytes);
    uint64_t old_end = 0, new_end = 0;

    if (pieces->count)
        qsort(pieces->items, pieces->count, sizeof *pieces->items, compare_pieces);
    for (size_t i = 0; i < pieces->count; i++) {
        struct piece *piece = &pieces->items[i];
        const uint64_t limits =
            (state_is_global(c->whole, piece->symbol) ? 0 : piece->start) | max32(section->alignment, 1);

        c->certain &= piece->size && piece->start >= old_end && span_holds(all, piece->start, piece->size);
        piece->new_start = align_up(new_end, limits & (0 - limits));
        old_end = piece->start + piece->size;
        new_end = piece->new_start + piece->size;
    }
}

static void choose_pieces(struct cutter *c)
{
    for (uint32_t id = 1; id < c->whole->symbols.count; id++) {
        if (!c->reach.symbols[id])
            continue;

        const struct symbol *symbol = symbol_at(c->whole, id);
        const struct symbol_entry *entry = &symbol->entry[SASS], *twin = &symbol->entry[MERCURY];
        const enum role role = symbol_section(c->whole, symbol)->role;
        if (!is_global_memory(role) || is_imported(c, id))
            continue;

        piece_list *pieces = role == ROLE_GLOBAL ? &c->zeroed : &c->initialised;
        LIST_PUSH(c->arena, *pieces, (struct piece){id, entry->value, entry->size, 0});
        c->certain &= entry->section == c->whole->module[SASS][role] && (!twin->info || twin->value == entry->value);
    }
    place_pieces(c, &c->zeroed, ROLE_GLOBAL);
    place_pieces(c, &c->initialised, ROLE_GLOBAL_INIT);
}

/* Lines, DWARF and the PTX text describe the whole source file. The driver needs none of them. */
static bool is_debug_data(const struct section *section)
{
    const char *name = name_without_twin_prefix(section->name);

    return !(section->flags & SHF_ALLOC) && (text_starts_with(name, ".debug_") || text_starts_with(name, ".nv_debug"));
}

static bool holds_no_index(const struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);

    return id == cubin->section_names || id == cubin_symbol_names(cubin) || section->type == SHT_NOTE ||
           text_equal(section->name, RELOCATION_ACTIONS_NAME);
}

static bool section_stays(struct cutter *c, uint32_t id)
{
    if (section_at(c->whole, id)->role == ROLE_RELOCATIONS)
        id = section_at(c->whole, id)->info;

    const struct section *section = section_at(c->whole, id);
    if (section->owner)
        return c->reach.functions[section->owner];
    switch (section->role) {
    case ROLE_GLOBAL:
        return c->zeroed.count;
    case ROLE_GLOBAL_INIT:
        return c->initialised.count;
    case ROLE_SYMBOL_SECTIONS:
        return false;
    case ROLE_OTHER:
        c->certain &= is_debug_data(section) || holds_no_index(c->whole, id);
        return !is_debug_data(section);
    default:
        return true;
    }
}

static void choose_sections(struct cutter *c)
{
    c->section_index = ARENA_NEW(c->arena, uint32_t, c->whole->sections.count);
    LIST_PUSH(c->arena, c->sections, 0);
    for (uint32_t id = 1; id < c->whole->sections.count; id++)
        if (section_stays(c, id)) {
            c->section_index[id] = (uint32_t)c->sections.count;
            LIST_PUSH(c->arena, c->sections, id);
        }
    for (size_t i = 1; i < c->sections.count; i++) {
        const struct section *section = section_at(c->whole, c->sections.items[i]);

        c->certain &= (!section->link || c->section_index[section->link]) &&
                      (!section->alias_of || c->section_index[section->alias_of]);
    }
    c->certain &= c->sections.count < SHN_LORESERVE && c->section_index[c->whole->section_names];
}

static void carry_sections(struct cutter *c)
{
    const struct buffer no_names = buffer_borrow(span_of("", 1));

    c->part = cubin_with_sections(c->arena, c->whole, c->sections.items, (uint32_t)c->sections.count, c->section_index);
    c->part->style.table_slack = c->part->style.end_slack = 0;
    kept_section(c, cubin_symbol_names(c->whole))->bytes = no_names;

    struct buffer *names = &section_at(c->part, c->part->section_names)->bytes;
    *names = no_names;
    for (uint32_t id = 1; id < c->part->sections.count; id++) {
        struct section *section = section_at(c->part, id);

        section->slack = 0;
        section->name_offset = (uint32_t)names->size;
        buffer_append(c->arena, names, span_of(section->name, strlen(section->name) + 1));
    }
}

static bool lies_in_section(const struct symbol_entry *entry)
{
    return entry->section && entry->section < SPECIAL_SECTION(0);
}

/* The loader looks for some by name, such as those of the reserved shared memory. */
static bool symbol_stays(const struct cutter *c, uint32_t id)
{
    const struct symbol *symbol = symbol_at(c->whole, id);

    if (c->reach.symbols[id] || symbol->owner)
        return c->reach.symbols[id];
    FOR_EACH_SIDE (side)
        if (lies_in_section(&symbol->entry[side]))
            return c->section_index[symbol->entry[side].section] && !symbol_is_variable(c->whole, symbol);
    return symbol->name[0] && symbol_type(symbol) != STT_FUNC;
}

static void carry_symbol(struct cutter *c, uint32_t id)
{
    const struct symbol *old = symbol_at(c->whole, id);
    const bool imported = is_imported(c, id);

    c->symbol_index[id] = (uint32_t)c->part->symbols.count;
    c->part->mercury_symbols += id < c->whole->mercury_symbols;

    struct symbol *symbol = cubin_carry_symbol(c->part, old, c->section_index);
    FOR_EACH_SIDE (side) {
        struct symbol_entry *entry = &symbol->entry[side];

        entry->name_offset = cut_string(c, cubin_string(c->whole, entry->name_offset));
        if (imported && lies_in_section(&old->entry[side]))
            entry->section = IMPORTED_SECTION;
        c->certain &= entry->section || !old->entry[side].section;
    }
}

static void carry_symbols(struct cutter *c)
{
    uint32_t locals[SIDES] = {0};

    c->symbol_index = ARENA_NEW(c->arena, uint32_t, c->whole->symbols.count);
    for (uint32_t id = 0; id < c->whole->symbols.count; id++) {
        if (!symbol_stays(c, id))
            continue;
        carry_symbol(c, id);
        FOR_EACH_SIDE (side)
            locals[side] += id < section_at(c->whole, c->whole->module[side][ROLE_SYMBOLS])->info;
    }
    FOR_EACH_SIDE (side) {
        const uint32_t table = c->whole->module[side][ROLE_SYMBOLS];

        if (table)
            kept_section(c, table)->info = section_at(c->whole, table)->info == cubin_end_of_locals(c->whole, side)
                                               ? cubin_end_of_locals(c->part, side)
                                               : locals[side];
    }
    for (uint32_t id = 1; id < c->part->sections.count; id++) {
        struct section *section = section_at(c->part, id);

        if (section_holds_code(section))
            section->info = (section->info & ~(uint32_t)CODE_INFO_SYMBOL_MASK) |
                            c->symbol_index[section->info & CODE_INFO_SYMBOL_MASK];
    }
}

static void pack_side(struct cutter *c, const piece_list *pieces, enum side side, uint32_t id)
{
    const struct span all = section_bytes(c->whole, id);
    struct buffer bytes = {0};

    for (size_t i = 0; i < pieces->count; i++) {
        const struct piece *piece = &pieces->items[i];
        struct symbol_entry *entry = &symbol_at(c->part, c->symbol_index[piece->symbol])->entry[side];

        entry->value = entry->info ? piece->new_start : entry->value;
        if (!all.data)
            bytes.size = piece->new_start + piece->size;
        else if (span_holds(all, piece->start, piece->size))
            buffer_put(c->arena, &bytes, piece->new_start, span_of(all.data + piece->start, piece->size));
        else
            c->certain = false;
    }
    if (c->section_index[id])
        kept_section(c, id)->bytes = bytes;
}

struct cubin *cut_to_reach(struct arena *arena, const struct cubin *cubin, const struct cubin *program,
                           const struct reach *reach)
{
    struct cutter c = {arena, cubin, program, *reach, .certain = true};

    if (!reach->certain || cubin->header.e_type != ET_EXEC || cubin->assembled || !cubin->layout_understood)
        return NULL;
    choose_pieces(&c);
    choose_sections(&c);
    if (!c.certain)
        return NULL;
    carry_sections(&c);
    carry_symbols(&c);
    FOR_EACH_SIDE (side) {
        pack_side(&c, &c.zeroed, side, cubin->module[side][ROLE_GLOBAL]);
        pack_side(&c, &c.initialised, side, cubin->module[side][ROLE_GLOBAL_INIT]);
    }
    cut_records(&c);
    return c.certain && cubin_connect(c.part, &(struct error){0}) ? c.part : NULL;
}

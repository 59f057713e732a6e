/* Makes sections of the result after those of the donor. */
#include "cubin/names.h"
#include "splice/linking.h"
#include "splice/passes.h"

static uint32_t linked_type(const struct section *section)
{
    if (section->side == MERCURY || !(section->flags & SHF_ALLOC))
        return section->type;
    return section_is_memory_only(section) ? SHT_NOBITS : SHT_PROGBITS;
}

uint32_t splice_adopt_section(struct splice *s, uint32_t id, uint32_t donor_section, const char *name)
{
    const struct section *from = section_at(s->donor, donor_section);

    if (!id) {
        const struct section *table = section_at(s->donor, from->link);

        id = cubin_add_section(
            s->result, name,
            (struct section){.link = table->role == ROLE_SYMBOLS ? s->result->module[table->side][ROLE_SYMBOLS] : 0,
                             .role = from->role,
                             .side = from->side});
    }

    struct section *section = section_at(s->result, id);
    section->type = s->links ? linked_type(from) : from->type;
    section->flags = from->flags;
    section->alignment = from->alignment;
    section->entry_size = from->entry_size;
    return id;
}

uint32_t splice_section_symbol(struct splice *s, const uint32_t sections[SIDES])
{
    struct section *sass = section_at(s->result, sections[SASS]), *twin = section_at(s->result, sections[MERCURY]);
    /* Memory-only sections have no twin, and serve both sides. The Mercury table leaves bank 0 out. */
    const bool in_mercury = cubin_has_mercury(s->result) && (sections[MERCURY] || section_is_memory_only(sass));
    struct symbol_entry entry[SIDES] = {{.section = sections[SASS], .info = STT_SECTION}};

    if (sass->symbol && (!sections[MERCURY] || twin->symbol))
        return sass->symbol;
    if (in_mercury)
        entry[MERCURY] = (struct symbol_entry){.section = sections[MERCURY] ? sections[MERCURY] : sections[SASS],
                                               .info = STT_SECTION};
    if (!sass->symbol)
        sass->symbol = splice_new_symbol(s);
    cubin_set_symbol(s->result, sass->symbol, sass->name, entry);
    if (!sections[MERCURY])
        return sass->symbol;

    /* Twins of code share a name, and those of constant banks have their own. */
    twin->symbol = sass->symbol;
    if (sass->role == ROLE_LITERALS || sass->role == ROLE_CONSTANTS || sass->role == ROLE_ADDRESSES)
        symbol_at(s->result, sass->symbol)->entry[MERCURY].name_offset =
            cubin_add_string(s->result, name_without_twin_prefix(twin->name));
    return sass->symbol;
}

uint32_t splice_module_section(struct splice *s, enum role role)
{
    uint32_t sections[SIDES] = {0};
    bool made = false;

    FOR_EACH_SIDE (side) {
        const uint32_t donor_section = s->donor->module[side][role];
        const struct section *from = section_at(s->donor, donor_section);

        sections[side] = s->result->module[side][role];
        if (!sections[side] && donor_section) {
            sections[side] = s->result->module[side][role] = splice_adopt_section(s, 0, donor_section, from->name);
            section_at(s->result, sections[side])->alias_of = from->alias_of ? sections[SASS] : 0;
            made = true;
        }
        if (sections[side])
            section_at(s->result, sections[side])->alignment =
                max32(section_at(s->result, sections[side])->alignment, from->alignment);
    }
    if (made && section_at(s->donor, s->donor->module[SASS][role])->symbol)
        splice_section_symbol(s, sections);
    return sections[SASS];
}

bool splice_copy_relocations(struct splice *s, uint32_t donor_section, uint64_t start, uint64_t end, uint32_t section,
                             uint64_t shift)
{
    const struct section *from = section_at(s->donor, donor_section);
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, s->donor, donor_section) {
        const enum link_action action = s->links ? link_action(s->donor, &relocation) : LINK_KEEP;
        const struct symbol *symbol = symbol_at(s->donor, relocation.symbol);

        if (relocation.offset < start || relocation.offset >= end || action == LINK_DROP ||
            (from->role == ROLE_ADDRESSES && name_is_padding(symbol->name)))
            continue;
        /* repoint_variables() adds these, once the copies have their symbols. */
        if (relocation_points_to_copy(s->donor, from, &relocation))
            continue;
        /* resolve_offsets() writes these into the code, once every constant has its place. */
        if (action == LINK_RESOLVE && from->role == ROLE_CODE) {
            if (!symbol->owner && !symbol_is_shared(symbol) && !bind_symbol(s, relocation.symbol))
                return false;
            continue;
        }
        if (action != LINK_KEEP || !section)
            return refuse_as_compiled(s->err, "link the replacement first, as `cubinshim build` does",
                                      "relocation type %#x in " NAME_FORMAT " is not understood", relocation.type,
                                      from->name);
        if (relocation.symbol && !(relocation.symbol = bind_symbol(s, relocation.symbol)))
            return false;
        relocation.offset += shift;
        relocation.type = s->links ? link_kept_type(relocation.type) : relocation.type;
        relocation_add(s->result, section, &relocation);
    }
    return true;
}

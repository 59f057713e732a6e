#include "cubin/names.h"
#include "cubin/records.h"

#include <stdlib.h>

static const char *relocation_section_name(struct arena *arena, const struct section *section,
                                           enum relocation_form form)
{
    return arena_printf(arena, "%s%s%s", section->side == MERCURY ? ".nv.merc" : "",
                        form == FORM_REL ? ".rel" : ".rela", name_without_twin_prefix(section->name));
}

uint32_t relocation_section(struct cubin *cubin, uint32_t section, enum relocation_form form)
{
    const struct section *subject = section_at(cubin, section);

    if (subject->relocations[form])
        return subject->relocations[form];

    const bool mercury = subject->side == MERCURY;
    const uint32_t rela_type = mercury ? SHT_MERCURY_RELA : SHT_RELA;
    const uint32_t id = cubin_add_section(cubin, relocation_section_name(cubin->arena, subject, form),
                                          (struct section){.type = form == FORM_REL ? SHT_REL : rela_type,
                                                           .flags = SHF_INFO_LINK | (mercury ? SHF_MERCURY : 0),
                                                           .link = cubin->module[subject->side][ROLE_SYMBOLS],
                                                           .info = section,
                                                           .alignment = TABLE_ALIGNMENT,
                                                           .entry_size = (uint32_t)relocation_size(form),
                                                           .owner = subject->owner,
                                                           .role = ROLE_RELOCATIONS,
                                                           .side = subject->side});
    section_at(cubin, section)->relocations[form] = id;
    return id;
}

void relocations_clear(struct cubin *cubin, uint32_t section)
{
    for (int form = 0; form < RELOCATION_FORMS; form++)
        section_at(cubin, section_at(cubin, section)->relocations[form])->bytes = (struct buffer){0};
}

size_t relocation_count(const struct cubin *cubin, uint32_t section)
{
    const struct relocation_cursor all = relocations_of(cubin, section);

    return all.rest[FORM_REL].size / sizeof(Elf64_Rel) + all.rest[FORM_RELA].size / sizeof(Elf64_Rela);
}

static int compare_relocations(const void *left, const void *right)
{
    const struct relocation *a = left, *b = right;

    return a->offset != b->offset ? compare64(a->offset, b->offset) : compare64(a->type, b->type);
}

relocation_list relocations_sorted(struct arena *arena, const struct cubin *cubin, uint32_t section, uint64_t start,
                                   uint64_t end)
{
    relocation_list found = {0};
    struct relocation relocation;

    if (section >= cubin->sections.count) /* a symbol's may be a special one */
        return found;
    FOR_EACH_RELOCATION (relocation, cubin, section)
        if (relocation.offset >= start && relocation.offset < end) {
            relocation.offset -= start;
            LIST_PUSH(arena, found, relocation);
        }
    if (found.count > 1)
        qsort(found.items, found.count, sizeof *found.items, compare_relocations);
    return found;
}

/* Decides where everything goes, by the rules that NVIDIA's tools follow (docs/format.md). */
#include "base/limits.h"
#include "cubin/write.h"

#include <stdlib.h>

/* The order of kinds in a file. nvlink crashes on an ordinary section that follows a Mercury one. */
enum rank {
    RANK_TABLES,
    RANK_RECORDS,
    RANK_RELOCATIONS,
    RANK_CONSTANTS,
    RANK_CODE,
    RANK_INITIALISED,
    RANK_MEMORY_ONLY,
    RANK_PARAMETERS,
    RANK_CAPSULES,
    RANK_MERCURY,
    RANK_MERCURY_SYMBOLS,
    RANKS,
};

static enum rank rank_of(const struct cubin *cubin, const struct section *section)
{
    if (section->side == MERCURY) {
        if (section->role == ROLE_CODE)
            return RANK_CAPSULES;
        return section->role == ROLE_SYMBOLS || section->role == ROLE_SYMBOL_SECTIONS ? RANK_MERCURY_SYMBOLS
                                                                                      : RANK_MERCURY;
    }
    if (!(section->flags & SHF_ALLOC)) {
        if (section->role == ROLE_RELOCATIONS)
            return RANK_RELOCATIONS;
        return section->type == SHT_STRTAB || section->type == SHT_SYMTAB ? RANK_TABLES : RANK_RECORDS;
    }
    if (section->flags & SHF_EXECINSTR)
        return RANK_CODE;
    if (section->flags & SHF_WRITE)
        return section_is_memory_only(section) ? RANK_MEMORY_ONLY : RANK_INITIALISED;

    const bool parameters_trail = cubin_is_relocatable(cubin) ? cubin->arch.sm >= FIRST_SM_WITH_RESERVED_SHARED
                                                              : cubin->style.segments == SEGMENTS_SPLIT;
    return section->role == ROLE_PARAMETERS && parameters_trail ? RANK_PARAMETERS : RANK_CONSTANTS;
}

static void place_next(const struct cubin *cubin, struct layout *layout, uint32_t id)
{
    layout->index[id] = section_at(cubin, id)->removed ? 0 : layout->count;
    if (!section_at(cubin, id)->removed)
        layout->order[layout->count++] = id;
}

/* An added section follows the last one of its own or an earlier kind. */
static void order_sections(const struct cubin *cubin, struct layout *layout)
{
    const uint32_t first_added = cubin->ordered_sections, count = (uint32_t)cubin->sections.count;
    uint32_t anchor[RANKS] = {0};
    enum rank next_rank = first_added == count ? RANKS : 0;

    for (uint32_t id = 1; next_rank < RANKS && id < first_added; id++)
        anchor[rank_of(cubin, section_at(cubin, id))] = id;
    for (enum rank rank = 1; rank < RANKS; rank++)
        anchor[rank] = max32(anchor[rank], anchor[rank - 1]);

    for (uint32_t id = 0; id < first_added; id++) {
        place_next(cubin, layout, id);
        for (; next_rank < RANKS && anchor[next_rank] == id; next_rank++)
            for (uint32_t added = first_added; added < count; added++)
                if (rank_of(cubin, section_at(cubin, added)) == next_rank)
                    place_next(cubin, layout, added);
    }
}

static int compare_keys(const void *a, const void *b)
{
    return compare64(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* Sections with a position come first, and the others follow by index. */
static void order_storage(struct arena *arena, const struct cubin *cubin, struct layout *layout)
{
    layout->stored = layout->order;
    if (!cubin->assembled)
        return;

    uint64_t *keys = ARENA_NEW(arena, uint64_t, layout->count);
    for (uint32_t i = 1; i < layout->count; i++) {
        const uint32_t position = section_at(cubin, layout->order[i])->position;

        keys[i] = (uint64_t)(position ? position : UINT32_MAX) << 32 | i;
    }
    qsort(keys, layout->count, sizeof *keys, compare_keys);
    layout->stored = ARENA_NEW(arena, uint32_t, layout->count);
    for (uint32_t i = 1; i < layout->count; i++)
        layout->stored[i] = layout->order[(uint32_t)keys[i]];
}

uint64_t layout_section_size(const struct cubin *cubin, const struct section *section)
{
    if (section->role != ROLE_SYMBOLS && section->role != ROLE_SYMBOL_SECTIONS)
        return (section->alias_of ? section_at(cubin, section->alias_of) : section)->bytes.size;

    /* Mercury's symbol table may stop short, but its table of extended indices does not. */
    if (section->role == ROLE_SYMBOL_SECTIONS)
        return cubin->symbols.count * sizeof(Elf32_Word);
    return (section->side == MERCURY ? cubin->mercury_symbols : cubin->symbols.count) * sizeof(Elf64_Sym);
}

enum segment { SEGMENT_CONSTANTS, SEGMENT_CODE, SEGMENT_DATA, SEGMENT_PARAMETERS, SECTION_SEGMENTS };

static enum segment segment_of(const struct cubin *cubin, const struct section *section)
{
    if (section->flags & SHF_WRITE)
        return SEGMENT_DATA;
    if ((section->flags & SHF_EXECINSTR) || cubin->style.segments != SEGMENTS_SPLIT)
        return SEGMENT_CODE;
    return section->role == ROLE_PARAMETERS ? SEGMENT_PARAMETERS : SEGMENT_CONSTANTS;
}

static void cover_section(const struct cubin *cubin, const struct section *section, uint64_t offset,
                          Elf64_Phdr segments[SECTION_SEGMENTS])
{
    static const uint32_t permissions[SECTION_SEGMENTS] = {PF_R, PF_R | PF_X, PF_R | PF_W, PF_R};
    const enum segment kind = segment_of(cubin, section);
    Elf64_Phdr *segment = &segments[kind];

    if (!segment->p_type)
        *segment = (Elf64_Phdr){.p_type = PT_LOAD, .p_flags = permissions[kind], .p_offset = offset, .p_align = 8};
    if (section_is_memory_only(section)) {
        /* They are aligned among themselves, whatever the file's part comes to. */
        const uint64_t beyond_file = align_up(segment->p_memsz - segment->p_filesz, section->alignment);

        segment->p_filesz = offset - segment->p_offset;
        segment->p_memsz = segment->p_filesz + beyond_file + section->bytes.size;
    } else {
        segment->p_filesz = segment->p_memsz = offset + section->bytes.size - segment->p_offset;
    }
}

static uint64_t place_sections(const struct cubin *cubin, struct layout *layout, uint64_t cursor,
                               Elf64_Phdr segments[SECTION_SEGMENTS])
{
    layout->offset[0] = 0;
    for (uint32_t i = 1; i < layout->count; i++) {
        const uint32_t id = layout->stored[i];
        const struct section *section = section_at(cubin, id);

        if (section->alias_of || section->unplaced) {
            layout->offset[id] = layout->offset[section->alias_of];
            continue;
        }
        cursor = layout->offset[id] = align_up(cursor + section->slack, section->position ? 1 : section->alignment);
        if ((section->flags & SHF_ALLOC) && section->side == SASS)
            cover_section(cubin, section, cursor, segments);
        if (!section_is_memory_only(section))
            cursor += layout_section_size(cubin, section);
    }
    return cursor;
}

static void list_segments(const struct cubin *cubin, struct layout *layout, const Elf64_Phdr covered[SECTION_SEGMENTS])
{
    const bool split = cubin->style.segments == SEGMENTS_SPLIT;
    const bool loads_table = cubin->style.segments != SEGMENTS_WITHOUT_TABLE;
    uint16_t count = split ? 2 : 1;

    for (int kind = 0; kind < SECTION_SEGMENTS; kind++)
        if (covered[kind].p_type)
            layout->segments[count++] = covered[kind];
    layout->segment_count = (uint16_t)(count + (loads_table && !split));

    const uint64_t size = layout->segment_count * sizeof(Elf64_Phdr);
    Elf64_Phdr table = {PT_PHDR, split ? PF_R : PF_R | PF_X, layout->segment_table, 0, 0, size, size, 8};
    layout->segments[0] = table;
    table.p_type = PT_LOAD;
    if (loads_table)
        layout->segments[split ? 1 : count] = table;
}

static bool indices_fit(const struct cubin *cubin, const struct layout *layout, struct error *err)
{
    if (layout->count >= SHN_LORESERVE && !cubin->module[SASS][ROLE_SYMBOL_SECTIONS])
        return refuse(err, "the result would have %u sections, and the module has no extended numbering",
                      layout->count);
    if (layout->index[cubin->flagged_note] > UINT8_MAX)
        return refuse(err, "the index of %s would not fit the ELF header",
                      section_at(cubin, cubin->flagged_note)->name);
    return true;
}

bool cubin_lay_out(struct arena *arena, const struct cubin *cubin, struct layout *layout, struct error *err)
{
    const size_t ids = cubin->sections.count;
    Elf64_Phdr covered[SECTION_SEGMENTS] = {0};

    layout->order = arena_alloc(arena, ids * sizeof *layout->order);
    layout->index = arena_alloc(arena, ids * sizeof *layout->index);
    layout->offset = ARENA_NEW(arena, uint64_t, ids);
    layout->count = 0;
    order_sections(cubin, layout);
    order_storage(arena, cubin, layout);

    const uint64_t table_size = layout->count * sizeof(Elf64_Shdr);
    const uint64_t table_alignment = cubin->style.tables_unaligned ? 1 : TABLE_ALIGNMENT;
    uint64_t cursor = sizeof(Elf64_Ehdr);
    if (cubin->style.section_table_first) {
        layout->section_table = cursor;
        cursor = place_sections(cubin, layout, cursor + table_size, covered);
    } else {
        layout->section_table =
            align_up(place_sections(cubin, layout, cursor, covered) + cubin->style.table_slack, table_alignment);
        cursor = layout->section_table + table_size;
    }

    layout->segment_table = 0;
    layout->segment_count = 0;
    if (cubin->style.segments != SEGMENTS_NONE) {
        layout->segment_table = align_up(cursor, table_alignment);
        list_segments(cubin, layout, covered);
        cursor = layout->segment_table + layout->segment_count * sizeof(Elf64_Phdr);
    }
    layout->size = cursor + cubin->style.end_slack;
    if (layout->size > LIMIT_IMAGE_BYTES)
        return over_limit(err, "the cubin would be over the limit of %zu MiB", LIMIT_IMAGE_BYTES >> 20);
    return indices_fit(cubin, layout, err);
}

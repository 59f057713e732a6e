#include "cubin/write.h"

#include "cubin/names.h"

static uint32_t symbol_section_index(const struct layout *layout, uint32_t section)
{
    return section >= SPECIAL_SECTION(0) ? section : layout->index[section];
}

static bool needs_extended_index(uint32_t index)
{
    return index >= SHN_LORESERVE && index < SPECIAL_SECTION(0);
}

static void emit_symbols(const struct cubin *cubin, const struct layout *layout, const struct section *table,
                         uint8_t *at)
{
    const size_t count =
        table->side == MERCURY && table->role == ROLE_SYMBOLS ? cubin->mercury_symbols : cubin->symbols.count;

    for (size_t id = 0; id < count; id++) {
        const struct symbol_entry *entry = &cubin->symbols.items[id].entry[table->side];
        const uint32_t index = symbol_section_index(layout, entry->section);

        if (table->role == ROLE_SYMBOL_SECTIONS) {
            store32(at + id * sizeof(Elf32_Word), needs_extended_index(index) ? index : 0);
            continue;
        }

        const Elf64_Sym raw = {entry->name_offset, entry->info,
                               entry->other,       needs_extended_index(index) ? SHN_XINDEX : (uint16_t)index,
                               entry->value,       entry->size};
        memcpy(at + id * sizeof raw, &raw, sizeof raw);
    }
}

static void emit_contents(const struct cubin *cubin, const struct layout *layout, const struct section *section,
                          uint8_t *at)
{
    if (section->role == ROLE_SYMBOLS || section->role == ROLE_SYMBOL_SECTIONS) {
        emit_symbols(cubin, layout, section, at);
        return;
    }
    if (section->bytes.size)
        memcpy(at, section->bytes.data, section->bytes.size);
    /* A capsule's first word names the SASS that it supplements. */
    if (section->role == ROLE_CODE && section->side == MERCURY)
        store32(at, layout->index[function_at(cubin, section->owner)->own[SASS][ROLE_CODE]]);
}

static void emit_header(const struct cubin *cubin, const struct layout *layout, uint8_t *file)
{
    const uint32_t names = layout->index[cubin->section_names];
    Elf64_Ehdr header = cubin->header;
    Elf64_Shdr first = {0};

    header.e_shoff = layout->section_table;
    header.e_phoff = layout->segment_table;
    header.e_phnum = layout->segment_count;
    header.e_shnum = layout->count < SHN_LORESERVE ? (uint16_t)layout->count : 0;
    header.e_shstrndx = names < SHN_LORESERVE ? (uint16_t)names : SHN_XINDEX;
    if (cubin->flagged_note) {
        header.e_flags &= (1u << NEW_FLAG_NOTE_SHIFT) - 1;
        header.e_flags |= layout->index[cubin->flagged_note] << NEW_FLAG_NOTE_SHIFT;
    }
    first.sh_size = header.e_shnum ? 0 : layout->count;
    first.sh_link = header.e_shstrndx == SHN_XINDEX ? names : 0;
    memcpy(file, &header, sizeof header);
    memcpy(file + layout->section_table, &first, sizeof first);
}

static void zero_between(uint8_t *file, uint64_t from, uint64_t to)
{
    if (to > from)
        memset(file + from, 0, to - from);
}

void cubin_emit(const struct cubin *cubin, const struct layout *layout, uint8_t *file)
{
    const uint64_t table_end = layout->section_table + layout->count * sizeof(Elf64_Shdr);
    uint64_t filled = cubin->style.section_table_first ? table_end : sizeof(Elf64_Ehdr);

    emit_header(cubin, layout, file);
    for (uint32_t i = 1; i < layout->count; i++) {
        const uint32_t id = layout->stored[i];
        const struct section *section = section_at(cubin, id);
        const Elf64_Shdr raw = {
            .sh_name = section->name_offset,
            .sh_type = section->type,
            .sh_flags = section->flags,
            .sh_addr = section->address,
            .sh_offset = layout->offset[id],
            .sh_size = layout_section_size(cubin, section),
            .sh_link = layout->index[section->link],
            .sh_info = section_info_is_section(section) ? layout->index[section->info] : section->info,
            .sh_addralign = section->alignment,
            .sh_entsize = section->entry_size,
        };

        memcpy(file + layout->section_table + layout->index[id] * sizeof raw, &raw, sizeof raw);
        if (section->alias_of || section_is_memory_only(section))
            continue;
        zero_between(file, filled, raw.sh_offset);
        emit_contents(cubin, layout, section, file + raw.sh_offset);
        filled = raw.sh_offset + raw.sh_size;
    }
    zero_between(file, filled, layout->section_table);
    zero_between(file, max64(filled, table_end), layout->size);
    memcpy(file + layout->segment_table, layout->segments, layout->segment_count * sizeof(Elf64_Phdr));
}

bool cubin_write(struct arena *arena, const struct cubin *cubin, struct span *image, struct error *err)
{
    struct layout layout;

    if (!cubin_lay_out(arena, cubin, &layout, err))
        return false;

    uint8_t *file = arena_alloc(arena, layout.size);
    cubin_emit(cubin, &layout, file);
    *image = span_of(file, layout.size);
    return true;
}

struct cubin *cubin_reread(struct arena *arena, const struct cubin *cubin, struct error *err)
{
    struct span image;
    struct cubin *fresh = cubin_write(arena, cubin, &image, err) ? cubin_read(arena, image, err) : NULL;

    if (fresh)
        cubin_index_names(fresh);
    return fresh;
}

bool cubin_write_without_mercury(struct arena *arena, const struct cubin *cubin, struct span *image, struct error *err)
{
    struct cubin *plain = cubin_clone(arena, cubin, 0);

    cubin_drop_mercury(plain);
    return cubin_write(arena, plain, image, err);
}

#include "base/hash.h"
#include "base/text.h"
#include "cubin/records.h"
#include "manifest/manifest.h"

#include <ctype.h>

#define LONGEST_FILE_STEM 80

struct writer {
    struct arena *arena;
    const struct cubin *cubin;
    struct buffer text;
    const char **labels; /* by section id; quoted */
    struct table section_names, symbol_names;
};

struct table manifest_index_strings(struct arena *arena, struct span strings)
{
    struct table offsets = {0};

    for (size_t at = 0, length; at < strings.size; at += length + 1) {
        length = strnlen((const char *)strings.data + at, strings.size - at);

        void **first = table_slot(arena, &offsets, span_of(strings.data + at, length));
        if (!*first && at + length < strings.size)
            *first = (void *)(uintptr_t)(at + 1);
    }
    return offsets;
}

#define put(w, ...) buffer_printf((w)->arena, &(w)->text, __VA_ARGS__)

static void put_number(struct writer *w, const char *key, uint64_t value)
{
    if (value)
        put(w, value < 10 ? ", %s: %" PRIu64 : ", %s: %#" PRIx64, key, value);
}

/* YAML is text, so bytes that are not go by their place in the string table. */
static void put_name(struct writer *w, const char *name, uint32_t offset, const struct table *strings)
{
    const bool is_text = text_equal(text_printable(w->arena, name), name) && !strpbrk(name, "\xe2\xef");

    if (is_text && name[0])
        put(w, ", name: %s", text_quoted(w->arena, name));
    if (!is_text || (uintptr_t)table_get(strings, span_of_text(name)) != (uintptr_t)offset + 1)
        put(w, ", name_at: %u", offset);
}

static const char *safe_stem(struct arena *arena, const char *name)
{
    char *stem = arena_text(arena, span_of(name, strnlen(name, LONGEST_FILE_STEM)));

    for (char *c = stem; *c; c++)
        if (!isalnum((unsigned char)*c) && !(*c == '.' && c[1] != '.'))
            *c = '_';
    return stem;
}

static void label_sections(struct writer *w)
{
    struct table taken = {0};

    w->labels = ARENA_NEW(w->arena, const char *, w->cubin->sections.count);
    for (uint32_t id = 1; id < w->cubin->sections.count; id++) {
        const char *stem = safe_stem(w->arena, section_at(w->cubin, id)->name);

        stem += stem[0] == '.';
        const bool unique = stem[0] && !is_digit(stem[0]) && table_add(w->arena, &taken, span_of_text(stem));
        w->labels[id] = unique ? arena_printf(w->arena, "\"%s\"", stem) : arena_printf(w->arena, "\"%s-%u\"", stem, id);
    }
}

static const char *key_for_value(const struct attribute *attribute)
{
    if (attribute->format == FORMAT_BYTE)
        return "byte";
    return attribute->format == FORMAT_HALF ? "half" : "unused";
}

static void put_attribute(struct writer *w, const struct section *section, const struct attribute *attribute)
{
    const char *name = section->role == ROLE_INFO ? attribute_types[attribute->id].name : NULL;

    put(w, "    {attribute: %s", name ? name : arena_printf(w->arena, "%#04x", attribute->id));
    if (attribute->format != FORMAT_SIZED) {
        if (attribute->format != FORMAT_NONE || attribute->value)
            put(w, ", %s: %u", key_for_value(attribute), attribute->value);
    } else {
        const size_t unit = attribute->payload.size % 4 ? 1 : 4;

        put(w, ", %s: [", unit == 1 ? "bytes" : "words");
        for (size_t at = 0; at < attribute->payload.size; at += unit)
            put(w, "%s%#x", at ? ", " : "",
                unit == 1 ? attribute->payload.data[at] : load32(attribute->payload.data + at));
        put(w, "]");
    }
    put(w, "},\n");
}

static void put_contents(struct writer *w, uint32_t id, manifest_files *files)
{
    const struct section *section = section_at(w->cubin, id);
    const uint32_t capsule = section->role == ROLE_CODE && section->side == SASS
                                 ? function_at(w->cubin, section->owner)->own[MERCURY][ROLE_CODE]
                                 : 0;
    struct attribute attribute;

    if (capsule)
        put(w, ", unpacked_as: [\"" HASH_FORMAT "\", \"" HASH_FORMAT "\"]", hash_bytes(section_bytes(w->cubin, id)),
            hash_bytes(section_bytes(w->cubin, capsule)));
    if (section->alias_of) {
        put(w, ", same_bytes_as: %s", w->labels[section->alias_of]);
    } else if (section_is_memory_only(section)) {
        put(w, ", size: %zu%s", section->bytes.size, section->unplaced ? ", unplaced: true" : "");
    } else if (section->role == ROLE_INFO || section->role == ROLE_COMPAT) {
        put(w, ", attributes: [\n");
        FOR_EACH_ATTRIBUTE (attribute, w->cubin, id)
            put_attribute(w, section, &attribute);
        put(w, "    ]");
    } else if (section->role != ROLE_SYMBOLS && section->role != ROLE_SYMBOL_SECTIONS) {
        const char *name = arena_printf(w->arena, "%04u%s%s.bin", id, section->name[0] == '.' ? "" : ".",
                                        safe_stem(w->arena, section->name));

        put(w, ", file: \"%s\"", name);
        LIST_PUSH(w->arena, *files, (struct manifest_file){name, buffer_span(section->bytes)});
    }
}

static void put_section(struct writer *w, uint32_t id, manifest_files *files)
{
    const struct section *section = section_at(w->cubin, id);

    put(w, "  - {label: %s", w->labels[id]);
    put_name(w, section->name, section->name_offset, &w->section_names);
    put_number(w, "type", section->type);
    put_number(w, "flags", section->flags);
    put_number(w, "address", section->address);
    put_number(w, "align", section->alignment);
    put_number(w, "entry_size", section->entry_size);
    put_number(w, "position", section->position);
    put_number(w, "slack", section->slack);
    if (section->link)
        put(w, ", link: %s", w->labels[section->link]);
    if (section->info && section_info_is_section(section))
        put(w, ", for: %s", w->labels[section->info]);
    else if (section->role != ROLE_SYMBOLS)
        put_number(w, "info", section->info);
    else if (section->info != cubin_end_of_locals(w->cubin, section->side))
        put(w, ", info: %u", section->info);
    put_contents(w, id, files);
    put(w, "}\n");
}

static void put_symbol_entry(struct writer *w, uint32_t id, enum side side)
{
    const struct symbol_entry *entry = &symbol_at(w->cubin, id)->entry[side];
    const bool fills_section =
        side == SASS && symbol_function(w->cubin, id) && entry->size == section_size(w->cubin, entry->section);

    put(w, "type: %u", ELF64_ST_TYPE(entry->info));
    put_number(w, "binding", ELF64_ST_BIND(entry->info));
    put_number(w, "other", entry->other);
    if (entry->section >= SPECIAL_SECTION(0))
        put_number(w, "shndx", entry->section - SPECIAL_SECTION(0));
    else if (entry->section)
        put(w, ", section: %s", w->labels[entry->section]);
    put_number(w, "value", entry->value);
    if (fills_section)
        put(w, ", size: section");
    else
        put_number(w, "size", entry->size);
    if (side == SASS || entry->name_offset != symbol_at(w->cubin, id)->entry[SASS].name_offset)
        put_name(w, cubin_string(w->cubin, entry->name_offset), entry->name_offset, &w->symbol_names);
    if (side == MERCURY && entry->name_offset == 0 && symbol_at(w->cubin, id)->entry[SASS].name_offset != 0)
        put(w, ", name_at: 0");
}

static void put_header(struct writer *w)
{
    static const char *const segment_names[] = MANIFEST_SEGMENT_NAMES;
    const struct cubin *cubin = w->cubin;
    const Elf64_Ehdr *header = &cubin->header;

    put(w, "# A cubin for %s. `cubinshim pack` works out sizes, offsets and section indices.\n",
        arch_name(cubin->arch).text);
    put(w, "format: %d\nheader: {segments: %s, section_names: %s", MANIFEST_FORMAT,
        segment_names[cubin->style.segments], w->labels[cubin->section_names]);
    if (cubin->flagged_note)
        put(w, ", flagged_note: %s", w->labels[cubin->flagged_note]);
    put_number(w, "type", header->e_type);
    put_number(w, "os_abi", header->e_ident[EI_OSABI]);
    put_number(w, "abi", header->e_ident[EI_ABIVERSION]);
    put_number(w, "version", header->e_version);
    put_number(w, "flags", header->e_flags);
    put_number(w, "entry", header->e_entry);
    put_number(w, "segment_size", header->e_phentsize);
    put_number(w, "section_table_first", cubin->style.section_table_first);
    put_number(w, "tables_unaligned", cubin->style.tables_unaligned);
    put_number(w, "table_slack", cubin->style.table_slack);
    put_number(w, "end_slack", cubin->style.end_slack);
    put(w, "}\n");
}

struct span manifest_write(struct arena *arena, const struct cubin *cubin, manifest_files *files)
{
    struct writer w = {
        .arena = arena,
        .cubin = cubin,
        .section_names = manifest_index_strings(arena, section_bytes(cubin, cubin->section_names)),
        .symbol_names = manifest_index_strings(arena, section_bytes(cubin, cubin_symbol_names(cubin))),
    };

    label_sections(&w);
    put_header(&w);
    put(&w, "\n# In the section table's order. Sections refer to each other by label.\nsections:\n");
    for (uint32_t id = 1; id < cubin->sections.count; id++)
        put_section(&w, id, files);
    put(&w, "\n# Attributes and relocations refer to symbols by index. Leave it out for a new symbol.\nsymbols:\n");
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        put(&w, "  - {index: %u, ", id);
        put_symbol_entry(&w, id, SASS);
        if (id < cubin->mercury_symbols) {
            put(&w, ", mercury: {");
            put_symbol_entry(&w, id, MERCURY);
            put(&w, "}");
        }
        put(&w, "}\n");
    }
    return buffer_span(w.text);
}

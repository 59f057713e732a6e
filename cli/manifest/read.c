#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "cubin/records.h"
#include "cubin/write.h"
#include "manifest/fields.h"
#include "rules/options.h"

#include <strings.h>

enum {
    TYPE,
    FLAGS,
    ADDRESS,
    ALIGN,
    ENTRY_SIZE,
    POSITION,
    SLACK,
    INFO,
    SIZE,
    LABEL,
    NAME,
    NAME_AT,
    LINK,
    FOR,
    FILE_NAME,
    ATTRIBUTES,
    SAME_BYTES_AS,
    UNPLACED,
    UNPACKED_AS,
    KEYS
};

static const char *const section_keys[KEYS] = {"type",       "flags",         "address",  "align",      "entry_size",
                                               "position",   "slack",         "info",     "size",       "label",
                                               "name",       "name_at",       "link",     "for",        "file",
                                               "attributes", "same_bytes_as", "unplaced", "unpacked_as"};

struct described {
    const yaml_node_t *node;
    const yaml_node_t *values[KEYS];
    struct span as_read; /* before a capsule's first word is set */
};

static bool label_sections(struct manifest_reader *r, const yaml_node_list *nodes, struct described *described)
{
    for (uint32_t id = 1; id <= nodes->count; id++) {
        const yaml_node_t **values = described[id].values;

        described[id].node = nodes->items[id - 1];
        if (!yaml_fields(&r->file, described[id].node, section_keys, KEYS, values))
            return false;
        if (!values[LABEL])
            continue;

        const char *label = yaml_text(&r->file, values[LABEL], "label");
        void **slot = label ? table_slot(r->arena, &r->labels, span_of_text(label)) : NULL;
        if (!slot || *slot)
            return slot && yaml_invalid(&r->file, values[LABEL], "two sections have the label " NAME_FORMAT, label);
        *slot = (void *)(uintptr_t)id;
    }
    return true;
}

static bool read_contents(struct manifest_reader *r, struct described *d, struct section *section, uint64_t *total)
{
    const yaml_node_t *const *values = d->values;
    const int sources = !!values[FILE_NAME] + !!values[ATTRIBUTES] + !!values[SAME_BYTES_AS];

    if (section_is_memory_only(section) ? sources > 0 : sources > 1 || values[SIZE] || values[UNPLACED])
        return yaml_invalid(&r->file, d->node,
                            "a section has `size` if its type takes no room in the file, and otherwise one of "
                            "`file`, `attributes` and `same_bytes_as`");
    if (values[ATTRIBUTES])
        return manifest_attributes(r, values[ATTRIBUTES], &section->bytes);
    if (!values[FILE_NAME])
        return manifest_section(r, values[SAME_BYTES_AS], &section->alias_of);

    const char *name = yaml_text(&r->file, values[FILE_NAME], "file");
    if (!name || strchr(name, '/'))
        return name && yaml_invalid(&r->file, values[FILE_NAME],
                                    "file " NAME_FORMAT " must lie in the manifest's own directory", name);
    if (!r->source->read_file(r->source->context, r->arena, name, &d->as_read, r->file.err))
        return failed_in(r->file.err, "%s:%zu", r->file.name, values[FILE_NAME]->start_mark.line + 1);
    section->bytes = buffer_borrow(d->as_read);
    *total += d->as_read.size;
    return *total <= LIMIT_IMAGE_BYTES ||
           yaml_invalid(&r->file, d->node, "the sections are over the limit of %zu MiB", LIMIT_IMAGE_BYTES >> 20);
}

static bool read_section(struct manifest_reader *r, uint32_t id, struct described *d, uint64_t *total)
{
    static const uint64_t most[] = {[TYPE] = UINT32_MAX,         [FLAGS] = UINT64_MAX,      [ADDRESS] = UINT64_MAX,
                                    [ALIGN] = LIMIT_ALIGNMENT,   [ENTRY_SIZE] = UINT32_MAX, [POSITION] = LIMIT_SECTIONS,
                                    [SLACK] = LIMIT_IMAGE_BYTES, [INFO] = UINT32_MAX,       [SIZE] = UINT64_C(1) << 47};
    struct section *section = section_at(r->cubin, id);
    uint64_t n[COUNT_OF(most)];
    struct error cause;
    int unplaced = 0;

    for (size_t key = 0; key < COUNT_OF(most); key++)
        if (!manifest_number(r, d->values[key], most[key], &n[key]))
            return false;
    *section = (struct section){.name = "",
                                .bytes.size = n[SIZE],
                                .flags = n[FLAGS],
                                .address = n[ADDRESS],
                                .type = (uint32_t)n[TYPE],
                                .info = (uint32_t)n[INFO],
                                .alignment = (uint32_t)n[ALIGN],
                                .entry_size = (uint32_t)n[ENTRY_SIZE],
                                .position = (uint32_t)n[POSITION],
                                .slack = (uint32_t)n[SLACK]};
    if (n[ALIGN] & (n[ALIGN] - 1))
        return yaml_invalid(&r->file, d->values[ALIGN], "align must be a power of two");
    if (section->position && (d->values[SAME_BYTES_AS] || d->values[UNPLACED]))
        return yaml_invalid(&r->file, d->values[POSITION], "a section with no place of its own has no position");
    if (section_info_is_section(section) ? d->values[INFO] : d->values[FOR])
        return yaml_invalid(&r->file, d->node, "a section of this type and flags takes `%s`",
                            d->values[INFO] ? "for" : "info");

    const char *text = d->values[UNPLACED] ? yaml_text(&r->file, d->values[UNPLACED], "unplaced") : "false";
    if (!text || !switch_parse(text, &unplaced, &cause))
        return text && yaml_invalid(&r->file, d->node, "unplaced: %s", cause.text);
    section->unplaced = unplaced;
    if (section->type == SHT_SYMTAB || section->type == SHT_MERCURY_SYMTAB)
        r->cubin->module[section->type == SHT_SYMTAB ? SASS : MERCURY][ROLE_SYMBOLS] = id;
    return manifest_section(r, d->values[LINK], &section->link) &&
           (!d->values[FOR] || manifest_section(r, d->values[FOR], &section->info)) &&
           read_contents(r, d, section, total);
}

static bool read_header(struct manifest_reader *r, const yaml_node_t *node)
{
    enum {
        H_TYPE,
        OS_ABI,
        ABI,
        VERSION,
        H_FLAGS,
        ENTRY,
        SEGMENT_SIZE,
        TABLE_FIRST,
        UNALIGNED,
        TABLE_SLACK,
        END_SLACK,
        SEGMENTS,
        NAMES,
        NOTE,
        H_KEYS
    };
    static const char *const keys[H_KEYS] = {"type",
                                             "os_abi",
                                             "abi",
                                             "version",
                                             "flags",
                                             "entry",
                                             "segment_size",
                                             "section_table_first",
                                             "tables_unaligned",
                                             "table_slack",
                                             "end_slack",
                                             "segments",
                                             "section_names",
                                             "flagged_note"};
    static const uint64_t most[] = {UINT16_MAX, UINT8_MAX, UINT8_MAX, UINT32_MAX,        UINT32_MAX,       UINT64_MAX,
                                    UINT16_MAX, 1,         1,         LIMIT_IMAGE_BYTES, LIMIT_IMAGE_BYTES};
    static const char *const segment_names[] = MANIFEST_SEGMENT_NAMES;
    const yaml_node_t *values[H_KEYS];
    struct cubin *cubin = r->cubin;
    uint64_t n[COUNT_OF(most)];
    unsigned style = 0;

    if (!yaml_fields(&r->file, node, keys, H_KEYS, values))
        return false;
    for (size_t key = 0; key < COUNT_OF(most); key++)
        if (!manifest_number(r, values[key], most[key], &n[key]))
            return false;

    const char *segments = values[SEGMENTS] ? yaml_text(&r->file, values[SEGMENTS], "segments") : "";
    while (segments && style < COUNT_OF(segment_names) && strcasecmp(segments, segment_names[style]) != 0)
        style++;
    if (!segments || style == COUNT_OF(segment_names))
        return yaml_invalid(&r->file, node, "segments must be none, without-table, table-last or split");
    cubin->header = (Elf64_Ehdr){
        {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT, (uint8_t)n[OS_ABI], (uint8_t)n[ABI]},
        .e_type = (uint16_t)n[H_TYPE],
        .e_machine = EM_CUDA,
        .e_version = (uint32_t)n[VERSION],
        .e_entry = n[ENTRY],
        .e_flags = (uint32_t)n[H_FLAGS],
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_phentsize = (uint16_t)n[SEGMENT_SIZE],
        .e_shentsize = sizeof(Elf64_Shdr)};
    cubin->style =
        (struct file_style){style, n[TABLE_FIRST], n[UNALIGNED], (uint32_t)n[TABLE_SLACK], (uint32_t)n[END_SLACK]};
    return manifest_section(r, values[NAMES], &cubin->section_names) &&
           manifest_section(r, values[NOTE], &cubin->flagged_note);
}

static bool is_string_table(const struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);

    return section->type == SHT_STRTAB && section->bytes.size && section->bytes.data[section->bytes.size - 1] == '\0';
}

static bool check_tables(const struct manifest_reader *r, const struct described *described)
{
    const struct cubin *cubin = r->cubin;

    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const uint32_t original = section_at(cubin, id)->alias_of;

        if (original && (original >= id || section_at(cubin, original)->alias_of ||
                         section_is_memory_only(section_at(cubin, original))))
            return yaml_invalid(&r->file, described[id].node,
                                "same_bytes_as must name an earlier section with bytes of its own");
    }
    return (is_string_table(cubin, cubin->section_names) && is_string_table(cubin, cubin_symbol_names(cubin))) ||
           yaml_invalid(&r->file, r->file.root,
                        "a cubin needs a symbol table, and string tables for its symbols' and sections' names");
}

/* Last, since adding a name can move a string table. */
static bool set_names(struct manifest_reader *r, const struct described *described)
{
    struct cubin *cubin = r->cubin;
    struct table index = manifest_index_strings(r->arena, section_bytes(cubin, cubin->section_names));

    for (uint32_t id = 1; id < cubin->sections.count; id++)
        if (!manifest_name(r, described[id].values[NAME], described[id].values[NAME_AT], cubin->section_names, &index,
                           &section_at(cubin, id)->name_offset))
            return false;

    const struct span strings = section_bytes(cubin, cubin->section_names);
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        struct section *section = section_at(cubin, id);

        if (section->name_offset < strings.size)
            section->name = (const char *)strings.data + section->name_offset;
        if (!described[id].values[INFO] && (section->type == SHT_SYMTAB || section->type == SHT_MERCURY_SYMTAB))
            section->info = cubin_end_of_locals(cubin, section->type == SHT_SYMTAB ? SASS : MERCURY);
    }
    for (uint32_t id = 0; id < cubin->symbols.count; id++)
        symbol_at(cubin, id)->name = cubin_string(cubin, symbol_at(cubin, id)->entry[SASS].name_offset);
    memset(cubin->module, 0, sizeof cubin->module);
    return true;
}

/* Returns a symbol that the section's records use and that the manifest no longer lists, or 0. */
static uint32_t find_removed_symbol(const struct manifest_reader *r, uint32_t id)
{
    const struct cubin *cubin = r->cubin;
    struct relocation relocation;
    struct attribute attribute;
    struct call_row row;

    FOR_EACH_RELOCATION (relocation, cubin, id)
        if (!r->listed[relocation.symbol])
            return relocation.symbol;
    if (section_at(cubin, id)->role == ROLE_INFO)
        FOR_EACH_ATTRIBUTE (attribute, cubin, id)
            for (size_t i = 0; i < attribute_symbol_count(&attribute); i++)
                if (!r->listed[attribute_word(&attribute, i)])
                    return attribute_word(&attribute, i);
    if (id == cubin->module[SASS][ROLE_CALLGRAPH])
        FOR_EACH_CALL_ROW (row, cubin)
            if (!r->listed[row.function] || (call_row_names_symbol(&row) && !r->listed[row.other]))
                return r->listed[row.function] ? row.other : row.function;
    return 0;
}

static bool hash_is(const struct manifest_reader *r, const yaml_node_t *node, struct span bytes)
{
    return node->type == YAML_SCALAR_NODE && strcasecmp((const char *)node->data.scalar.value,
                                                        arena_printf(r->arena, HASH_FORMAT, hash_bytes(bytes))) == 0;
}

/* The capsule is a second description of some instructions, and whatever re-finalizes the code goes by that one. */
static bool check_capsule(const struct manifest_reader *r, uint32_t id, const struct described *described)
{
    const struct section *section = section_at(r->cubin, id);
    const uint32_t capsule = function_at(r->cubin, section->owner)->own[MERCURY][ROLE_CODE];
    yaml_node_list hashes = {0};

    if (section->role != ROLE_CODE || section->side != SASS || !cubin_has_mercury(r->cubin))
        return true;
    if (described[id].values[UNPACKED_AS] && !yaml_items(&r->file, described[id].values[UNPACKED_AS], &hashes))
        return false;
    if (capsule && hashes.count == 2 &&
        (hash_is(r, hashes.items[0], described[id].as_read) ||
         !hash_is(r, hashes.items[1], described[capsule].as_read)))
        return true;
    return refuse(r->file.err,
                  "%s: " NAME_FORMAT
                  " was edited and its Mercury capsule was not, so the driver could apply half of the "
                  "edit; use `cubinshim build`, or --drop-capsule %s to get plain SASS for that exact architecture",
                  r->file.name, section->name, arch_name(r->cubin->arch).text);
}

static bool finish(struct manifest_reader *r, const struct described *described, struct span *image)
{
    const struct arch exact = r->source->drop_capsules_for;
    struct cubin *cubin = r->cubin;
    struct error *err = r->file.err;

    if (!cubin_connect(cubin, err))
        return failed_in(err, "%s", r->file.name);
    if (exact.sm && exact.sm != cubin->arch.sm)
        return refuse(err, "%s: without its capsules the cubin is for %s only, and not %s", r->file.name,
                      arch_name(cubin->arch).text, arch_name(exact).text);
    if (exact.sm)
        cubin_drop_mercury(cubin);
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const uint32_t removed = section_at(cubin, id)->removed ? 0 : find_removed_symbol(r, id);

        if (removed)
            return yaml_invalid(&r->file, described[id].node,
                                NAME_FORMAT " still refers to symbol %u, which is not listed",
                                section_at(cubin, id)->name, removed);
        if (!check_capsule(r, id, described))
            return false;
    }
    return (cubin_write(r->arena, cubin, image, err) && cubin_read(r->arena, *image, err)) ||
           failed_in(err, "%s", r->file.name);
}

bool manifest_pack(struct arena *arena, const struct manifest_source *source, struct span *image, struct error *err)
{
    enum { FORMAT, HEADER, SECTIONS, SYMBOLS, TOP_KEYS };
    static const char *const keys[TOP_KEYS] = {"format", "header", "sections", "symbols"};
    struct manifest_reader r = {
        arena, {.arena = arena, .name = source->name, .err = err}, source, .cubin = ARENA_NEW(arena, struct cubin, 1)};
    const yaml_node_t *values[TOP_KEYS] = {0};
    yaml_node_list sections = {0};
    uint64_t format, total = 0;

    if (!yaml_file_parse(&r.file, source->text) ||
        (r.file.root && !yaml_fields(&r.file, r.file.root, keys, TOP_KEYS, values)))
        return false;
    if (!values[FORMAT] || !values[HEADER] || !values[SECTIONS])
        return invalid(err, "%s: a manifest needs format, header and sections", source->name);
    if (!manifest_number(&r, values[FORMAT], UINT32_MAX, &format) || !yaml_items(&r.file, values[SECTIONS], &sections))
        return false;
    if (format != MANIFEST_FORMAT)
        return yaml_invalid(&r.file, values[FORMAT], "format %u is from a later release", (unsigned)format);
    if (sections.count >= LIMIT_SECTIONS)
        return yaml_invalid(&r.file, values[SECTIONS], "there are over %u sections, which is the limit",
                            LIMIT_SECTIONS);

    struct described *described = ARENA_NEW(arena, struct described, sections.count + 1);
    r.cubin->arena = arena;
    r.cubin->sections.items = ARENA_NEW(arena, struct section, sections.count + 1);
    r.cubin->sections.count = r.cubin->sections.capacity = r.cubin->ordered_sections = (uint32_t)sections.count + 1;
    *section_at(r.cubin, 0) = (struct section){.name = "", .role = ROLE_OTHER};
    if (!label_sections(&r, &sections, described) || !read_header(&r, values[HEADER]))
        return false;
    for (uint32_t id = 1; id <= sections.count; id++)
        if (!read_section(&r, id, &described[id], &total))
            return false;
    return check_tables(&r, described) && manifest_symbols(&r, values[SYMBOLS]) && set_names(&r, described) &&
           finish(&r, described, image);
}

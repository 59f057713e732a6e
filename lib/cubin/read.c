/* From a file to sections and symbols, through libelf. */
#include "base/limits.h"
#include "cubin/write.h"

#include <libelf.h>
#include <stdlib.h>

struct reader {
    struct cubin *cubin;
    struct span image;
    uint64_t *offsets; /* of each section in the file */
    struct span segments;
    struct error *err;
};

static bool check_header(struct span image, Elf64_Ehdr *header, struct error *err)
{
    if (!is_cubin(image))
        return invalid(err, "not a cubin");
    if (image.size < sizeof *header)
        return invalid(err, "the file is cut short in its ELF header");
    if (image.size > LIMIT_IMAGE_BYTES)
        return over_limit(err, "the cubin is over the limit of %zu MiB", LIMIT_IMAGE_BYTES >> 20);
    memcpy(header, image.data, sizeof *header);
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB)
        return invalid(err, "not a 64-bit little-endian cubin");
    if (header->e_ident[EI_ABIVERSION] != ABI_OLD && header->e_ident[EI_ABIVERSION] != ABI_NEW)
        return invalid(err, "cubin ABI version %u is unknown to this release", header->e_ident[EI_ABIVERSION]);
    if (header->e_shentsize != sizeof(Elf64_Shdr) || (header->e_phnum && header->e_phentsize != sizeof(Elf64_Phdr)))
        return invalid(err, "the ELF header gives wrong sizes for its tables");
    if (!span_holds(image, header->e_shoff, sizeof(Elf64_Shdr)))
        return invalid(err, "the file is cut short before its section table");

    /* Checked before libelf, which allocates by this count. */
    const uint64_t count =
        header->e_shnum ? header->e_shnum : load64(image.data + header->e_shoff + offsetof(Elf64_Shdr, sh_size));
    if (count > LIMIT_SECTIONS)
        return over_limit(err, "it has over %u sections, which is the limit", LIMIT_SECTIONS);
    if (!span_holds(image, header->e_shoff, count * sizeof(Elf64_Shdr)))
        return invalid(err, "the file is cut short in its section table");
    return true;
}

static bool read_section(struct reader *r, uint32_t id, const Elf64_Shdr *raw)
{
    struct section *section = section_at(r->cubin, id);
    const size_t count = r->cubin->sections.count;
    struct span bytes = span_of(NULL, raw->sh_size);

    *section = (struct section){.flags = raw->sh_flags,
                                .address = raw->sh_addr,
                                .name_offset = raw->sh_name,
                                .type = raw->sh_type,
                                .link = raw->sh_link,
                                .info = raw->sh_info,
                                .alignment = (uint32_t)raw->sh_addralign,
                                .entry_size = (uint32_t)raw->sh_entsize};
    r->offsets[id] = raw->sh_offset;
    if ((raw->sh_addralign & (raw->sh_addralign - 1)) || raw->sh_entsize > UINT32_MAX || raw->sh_size >> 48)
        return invalid(r->err, "section %u has an impossible size or alignment", id);
    if (raw->sh_addralign > LIMIT_ALIGNMENT)
        return over_limit(r->err, "the alignment of section %u is over the limit of %u bytes", id, LIMIT_ALIGNMENT);
    if (section->link >= count || (section_info_is_section(section) && section->info >= count))
        return invalid(r->err, "section %u links to a section that does not exist", id);
    if (!section_is_memory_only(section) && !span_slice(r->image, raw->sh_offset, raw->sh_size, &bytes))
        return invalid(r->err, "the file is cut short in section %u", id);
    section->bytes = buffer_borrow(bytes);
    return true;
}

static void end_elf(void *object)
{
    Elf **elf = object;

    elf_end(*elf);
    *elf = NULL;
}

static bool read_section_table(struct reader *r)
{
    struct cubin *cubin = r->cubin;
    Elf **elf = arena_defer(cubin->arena, end_elf, sizeof(Elf *));
    size_t count, names;

    /* libelf only reads the image; the header was checked, so little but memory can fail here. */
    elf_version(EV_CURRENT);
    *elf = elf_memory((char *)r->image.data, r->image.size);
    if (!*elf)
        arena_exhausted(cubin->arena);
    if (elf_getshdrnum(*elf, &count) != 0 || elf_getshdrstrndx(*elf, &names) != 0 || names >= count)
        return invalid(r->err, "the ELF header is malformed");

    cubin->sections.items = arena_alloc(cubin->arena, count * sizeof(struct section));
    cubin->sections.count = cubin->sections.capacity = count;
    cubin->ordered_sections = (uint32_t)count;
    cubin->section_names = (uint32_t)names;
    r->offsets = arena_alloc(cubin->arena, count * sizeof *r->offsets);
    *section_at(cubin, 0) = (struct section){.name = "", .role = ROLE_OTHER};
    for (uint32_t id = 1; id < count; id++) {
        const void *found = elf64_getshdr(elf_getscn(*elf, id));
        Elf64_Shdr raw;

        if (!found)
            return invalid(r->err, "section %u: %s", id, elf_errmsg(-1));
        memcpy(&raw, found, sizeof raw);
        if (!read_section(r, id, &raw))
            return false;
    }
    end_elf(elf);
    return true;
}

/* Also bounds the names, so that no later pass spends more on one than the limit. */
static bool find_strings(struct reader *r, uint32_t id, struct span *strings)
{
    const struct section *table = section_at(r->cubin, id);

    *strings = buffer_span(table->bytes);
    if (table->type != SHT_STRTAB || !strings->size || strings->data[strings->size - 1] != '\0')
        return invalid(r->err, "section %u is not a string table", id);
    for (size_t at = 0; strings->size - at > LIMIT_NAME_BYTES;) {
        const uint8_t *last_end = memrchr(strings->data + at, '\0', LIMIT_NAME_BYTES + 1);

        if (!last_end)
            return over_limit(r->err, "a name is over the limit of %u bytes", LIMIT_NAME_BYTES);
        at = (size_t)(last_end - strings->data) + 1;
    }
    return true;
}

static bool name_sections(struct reader *r)
{
    struct span strings;

    if (!find_strings(r, r->cubin->section_names, &strings))
        return false;
    for (uint32_t id = 1; id < r->cubin->sections.count; id++) {
        struct section *section = section_at(r->cubin, id);

        if (section->name_offset >= strings.size)
            return invalid(r->err, "the name of section %u lies outside the string table", id);
        section->name = (const char *)strings.data + section->name_offset;
    }
    return true;
}

static bool read_symbol_table(struct reader *r, enum side side, uint32_t table, uint32_t extension)
{
    struct cubin *cubin = r->cubin;
    const struct span bytes = section_bytes(cubin, table), indices = section_bytes(cubin, extension);
    struct span strings;

    if (!find_strings(r, section_at(cubin, table)->link, &strings))
        return false;
    for (uint32_t id = 0; id < bytes.size / sizeof(Elf64_Sym); id++) {
        struct symbol *symbol = symbol_at(cubin, id);
        Elf64_Sym raw;

        memcpy(&raw, bytes.data + id * sizeof raw, sizeof raw);
        uint32_t section = raw.st_shndx < SHN_LORESERVE ? raw.st_shndx : SPECIAL_SECTION(raw.st_shndx);
        if (raw.st_shndx == SHN_XINDEX && span_holds(indices, id * sizeof(Elf32_Word), sizeof(Elf32_Word)))
            section = load32(indices.data + id * sizeof(Elf32_Word));
        if (raw.st_name >= strings.size || (section >= cubin->sections.count && section < SPECIAL_SECTION(0)))
            return invalid(r->err, "symbol %u of " NAME_FORMAT " points outside the file", id,
                           section_at(cubin, table)->name);
        if (side == SASS)
            *symbol = (struct symbol){.name = (const char *)strings.data + raw.st_name};
        symbol->entry[side] =
            (struct symbol_entry){raw.st_value, raw.st_size, raw.st_name, section, raw.st_info, raw.st_other};
    }
    return true;
}

static bool read_symbols(struct reader *r)
{
    struct cubin *cubin = r->cubin;
    uint32_t tables[SIDES] = {0}, extensions[SIDES] = {0};

    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if (section->type == SHT_SYMTAB || section->type == SHT_MERCURY_SYMTAB)
            tables[section->type == SHT_SYMTAB ? SASS : MERCURY] = id;
        else if (section->type == SHT_SYMTAB_SHNDX)
            extensions[section_at(cubin, section->link)->type == SHT_SYMTAB ? SASS : MERCURY] = id;
    }

    const size_t count = section_size(cubin, tables[SASS]) / sizeof(Elf64_Sym);
    const size_t twins = section_size(cubin, tables[MERCURY]) / sizeof(Elf64_Sym);
    if (count == 0)
        return invalid(r->err, "it has no symbol table");
    if (count > LIMIT_SYMBOLS)
        return over_limit(r->err, "it has over %u symbols, which is the limit", LIMIT_SYMBOLS);
    if (twins > count ||
        (tables[MERCURY] && section_at(cubin, tables[MERCURY])->link != section_at(cubin, tables[SASS])->link))
        return invalid(r->err, "its two symbol tables are not parallel");
    cubin->symbols.items = arena_alloc(cubin->arena, count * sizeof(struct symbol));
    cubin->symbols.count = cubin->symbols.capacity = count;
    cubin->mercury_symbols = (uint32_t)twins;
    return read_symbol_table(r, SASS, tables[SASS], extensions[SASS]) &&
           (!tables[MERCURY] || read_symbol_table(r, MERCURY, tables[MERCURY], extensions[MERCURY]));
}

static uint32_t find_alias(const struct reader *r, uint32_t twin)
{
    const struct cubin *cubin = r->cubin;

    for (uint32_t id = 1; id < twin; id++)
        if (r->offsets[id] == r->offsets[twin] && section_size(cubin, id) == section_size(cubin, twin) &&
            !section_is_memory_only(section_at(cubin, id)) && !(section_at(cubin, id)->flags & SHF_MERCURY) &&
            section_at(cubin, id)->type != SHT_SYMTAB && !section_holds_relocations(section_at(cubin, id)))
            return id;
    return 0;
}

/* More aliases than any module has kinds of section would only make the search for them slow. */
#define MOST_ALIASES 64

static uint32_t slack_before(uint64_t offset, uint64_t cursor, uint64_t alignment)
{
    return offset > align_up(cursor, alignment) && offset <= LIMIT_IMAGE_BYTES ? (uint32_t)(offset - cursor) : 0;
}

static uint64_t section_table_end(const struct cubin *cubin)
{
    return cubin->header.e_shoff + cubin->sections.count * sizeof(Elf64_Shdr);
}

static uint64_t contents_start(const struct cubin *cubin)
{
    return cubin->style.section_table_first ? section_table_end(cubin) : sizeof cubin->header;
}

/* `cursor` is where the sections' contents end. */
static void measure_tail(struct reader *r, uint64_t cursor)
{
    struct cubin *cubin = r->cubin;
    const Elf64_Ehdr *header = &cubin->header;
    const uint64_t segments_end = r->segments.size ? header->e_phoff + r->segments.size : 0;

    cubin->style.tables_unaligned = header->e_shoff % 8 != 0;
    if (!cubin->style.section_table_first)
        cubin->style.table_slack = slack_before(header->e_shoff, cursor, cubin->style.tables_unaligned ? 1 : 8);
    cubin->style.end_slack =
        slack_before(r->image.size, max64(max64(cursor, section_table_end(cubin)), segments_end), 1);
}

static bool measure_gaps(struct reader *r)
{
    struct cubin *cubin = r->cubin;
    uint64_t stored = 0;
    unsigned aliases = 0;

    cubin->style.section_table_first = cubin->header.e_shoff == sizeof cubin->header;
    uint64_t cursor = contents_start(cubin);
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        struct section *section = section_at(cubin, id);
        const bool memory_only = section_is_memory_only(section);

        section->unplaced = memory_only && r->offsets[id] == 0;
        if (r->offsets[id] < cursor && !memory_only && (section->flags & SHF_MERCURY) && aliases++ < MOST_ALIASES)
            section->alias_of = find_alias(r, id);
        if (section->unplaced || section->alias_of)
            continue;
        section->slack = slack_before(min64(r->offsets[id], r->image.size), cursor, section->alignment);
        cursor = align_up(cursor + section->slack, section->alignment) + (memory_only ? 0 : section->bytes.size);
        stored += memory_only ? 0 : section->bytes.size;
    }
    measure_tail(r, cursor);
    /* Overlapping sections would let a small file cost as much as a huge one. */
    return stored <= r->image.size || invalid(r->err, "its sections overlap");
}

struct extent {
    uint64_t start, end;
    uint32_t section; /* id */
};

static int compare_extents(const void *first, const void *second)
{
    const struct extent *a = first, *b = second;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : (int)a->section - (int)b->section;
}

/* cuBLAS assembles cubins at run time, and stores their sections in an order and at offsets of its own. */
static void measure_positions(struct reader *r)
{
    struct cubin *cubin = r->cubin;
    struct extent *extents = ARENA_NEW(cubin->arena, struct extent, cubin->sections.count);
    uint64_t cursor = contents_start(cubin);
    uint32_t count = 0;

    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);
        const uint64_t start = min64(r->offsets[id], r->image.size);

        if (!section->unplaced && !section->alias_of)
            extents[count++] =
                (struct extent){start, start + (section_is_memory_only(section) ? 0 : section->bytes.size), id};
    }
    qsort(extents, count, sizeof *extents, compare_extents);
    for (uint32_t i = 0; i < count; i++) {
        struct section *section = section_at(cubin, extents[i].section);

        section->position = i + 1;
        section->slack = slack_before(extents[i].start, cursor, 1);
        cursor = max64(cursor, extents[i].end);
    }
    measure_tail(r, cursor);
}

static bool read_segment_style(struct reader *r)
{
    const Elf64_Ehdr *header = &r->cubin->header;
    Elf64_Phdr first, last;

    if (header->e_phnum == 0)
        return true;
    if (!span_slice(r->image, header->e_phoff, header->e_phnum * sizeof first, &r->segments))
        return invalid(r->err, "the file is cut short in its program headers");
    memcpy(&first, r->segments.data, sizeof first);
    memcpy(&last, r->segments.data + r->segments.size - sizeof last, sizeof last);
    r->cubin->style.segments = first.p_flags == PF_R ? SEGMENTS_SPLIT
                               : last.p_type == PT_LOAD && last.p_offset == header->e_phoff && last.p_filesz
                                   ? SEGMENTS_TABLE_LAST
                                   : SEGMENTS_WITHOUT_TABLE;
    return true;
}

static bool layout_matches(const struct reader *r)
{
    const struct cubin *cubin = r->cubin;
    struct layout layout;
    struct error ignored;

    return cubin_lay_out(cubin->arena, cubin, &layout, &ignored) && layout.size == r->image.size &&
           layout.section_table == cubin->header.e_shoff &&
           memcmp(layout.offset + 1, r->offsets + 1, (layout.count - 1) * sizeof *r->offsets) == 0 &&
           span_equal(span_of(layout.segments, layout.segment_count * sizeof(Elf64_Phdr)), r->segments);
}

struct cubin *cubin_read(struct arena *arena, struct span image, struct error *err)
{
    struct cubin *cubin = ARENA_NEW(arena, struct cubin, 1);
    struct reader r = {.cubin = cubin, .image = image, .err = err};

    cubin->arena = arena;
    if (!check_header(image, &cubin->header, err) || !read_section_table(&r) || !name_sections(&r) ||
        !read_symbols(&r) || !read_segment_style(&r) || !measure_gaps(&r) || !cubin_connect(cubin, err))
        return NULL;
    if (cubin_abi(cubin) == ABI_NEW) {
        const uint32_t note = cubin->header.e_flags >> NEW_FLAG_NOTE_SHIFT;
        cubin->flagged_note = note < cubin->sections.count && section_at(cubin, note)->type == SHT_NOTE ? note : 0;
    }
    cubin->layout_understood = layout_matches(&r);
    /* Program headers would have to be made again by rules that we do not know. */
    if (!cubin->layout_understood && !r.segments.size) {
        measure_positions(&r);
        cubin->assembled = true;
        cubin->layout_understood = layout_matches(&r);
    }
    return cubin;
}

/* From a file to sections and symbols, through libelf. */
#include "base/limits.h"
#include "cubin/reader.h"

#include <libelf.h>

#define ADDRESS_BITS 48 /* no section can be larger than the address space */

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
    if ((raw->sh_addralign & (raw->sh_addralign - 1)) || raw->sh_entsize > UINT32_MAX || raw->sh_size >> ADDRESS_BITS)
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

struct cubin *cubin_read(struct arena *arena, struct span image, struct error *err)
{
    struct cubin *cubin = ARENA_NEW(arena, struct cubin, 1);
    struct reader r = {.cubin = cubin, .image = image, .err = err};

    cubin->arena = arena;
    if (!check_header(image, &cubin->header, err) || !read_section_table(&r) || !name_sections(&r) ||
        !read_symbols(&r) || !file_style_measure(&r) || !cubin_connect(cubin, err))
        return NULL;
    if (cubin_abi(cubin) == ABI_NEW) {
        const uint32_t note = cubin->header.e_flags >> NEW_FLAG_NOTE_SHIFT;
        cubin->flagged_note = note < cubin->sections.count && section_at(cubin, note)->type == SHT_NOTE ? note : 0;
    }
    file_style_confirm(&r);
    return cubin;
}

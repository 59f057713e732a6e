#include "build/host_object.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/names.h"

#include <stdlib.h>

#define STUB "__device_stub_"
#define ANONYMOUS_NAMESPACE "_GLOBAL__N_"

static const char *section_name(const struct object *o, const GElf_Shdr *header)
{
    const char *name = elf_strptr(o->elf, o->section_names, header->sh_name);

    return name ? name : "";
}

/* nvcc's own code, which lists the file's kernels and variables and so changes when the edit adds one. */
static bool is_registration(const char *name)
{
    static const char *const marks[] = {"__cudaRegister",       "__cudaUnregister",       "__nv_cudaEntityRegister",
                                        "__nv_dummy_param_ref", "__nv_save_fatbinhandle", "__nv_init_managed",
                                        "__fatDeviceText",      "__cudaFatCubinHandle",   "__module_id"};

    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(name, marks[i]))
            return true;
    return false;
}

static bool is_compared(const GElf_Shdr *header, const char *name)
{
    static const char *const kinds[] = {".text", ".rodata",  ".data",  ".bss", ".tdata",
                                        ".tbss", ".lrodata", ".ldata", ".lbss"};

    /* A type's name is all that such a section holds, and references to it go by its key. */
    if (text_starts_with(name, ".rodata._ZTS"))
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_starts_with(name, kinds[i]))
            return !(header->sh_flags & SHF_MERGE) && !is_registration(name);
    return false;
}

/* A launch stub's identifier holds its kernel's whole mangled name, with the parts that vary. */
static const char *key_of_stub(struct arena *arena, const char *name, const char *stub)
{
    const char *digits = stub;

    while (digits > name && is_digit(digits[-1]))
        digits--;

    const size_t length = strnlen(stub, digits < stub ? strtoul(digits, NULL, 10) : 0);
    if (length <= strlen(STUB))
        return name_key(arena, name);
    return arena_printf(arena, "%.*s" STUB "%s%s", (int)(digits - name), name,
                        name_key(arena, arena_text(arena, span_of(stub + strlen(STUB), length - strlen(STUB)))),
                        name_key(arena, arena_printf(arena, "_Z%s", stub + length)));
}

/*
 * The name without what varies. The file's first symbol, which may be one that the edit adds, goes into the names of
 * its initialiser and of its anonymous namespace.
 */
static const char *key_of(struct arena *arena, const char *name)
{
    const char *stub = strstr(name, STUB "_");

    if (strstr(name, INITIALISER))
        return INITIALISER;
    return stub ? key_of_stub(arena, name, stub) : name_key(arena, name);
}

/* __PRETTY_FUNCTION__ spells an anonymous namespace's name. */
static uint64_t hash_string(struct span text)
{
    uint64_t hash = 0;

    for (const uint8_t *name, *end;
         (name = memmem(text.data, text.size, ANONYMOUS_NAMESPACE, strlen(ANONYMOUS_NAMESPACE))) &&
         (end = memchr(name, ':', text.size - (size_t)(name - text.data)));
         text = span_of(end, text.size - (size_t)(end - text.data)))
        hash = hash_more(hash, span_of(text.data, (size_t)(name - text.data)));
    return hash_more(hash, text);
}

static void add_part(struct object *o, Elf_Scn *section, const GElf_Shdr *header)
{
    const char *name = section_name(o, header);
    const Elf_Data *data = is_compared(header, name) ? elf_getdata(section, NULL) : NULL;
    struct part *part = &o->parts[elf_ndxscn(section)];

    if (!data)
        return;
    *part = (struct part){name, key_of(o->arena, name), span_of(data->d_buf, data->d_size),
                          .is_code = header->sh_flags & SHF_EXECINSTR};
    *table_slot(o->arena, &o->by_key, span_of_text(part->key)) = part;
}

/* A template's instances can outnumber what a symbol's own field holds. */
struct symbols {
    Elf_Data *entries, *section_indices;
    size_t names;
};

static bool read_symbol(const struct object *o, const struct symbols *symbols, size_t index, GElf_Sym *symbol,
                        size_t *section)
{
    Elf32_Word extended = 0;

    if (!gelf_getsymshndx(symbols->entries, symbols->section_indices, (int)index, symbol, &extended))
        return false;
    if (symbol->st_shndx == SHN_XINDEX)
        *section = extended;
    else
        *section = symbol->st_shndx < SHN_LORESERVE ? symbol->st_shndx : 0;
    return *section < o->count;
}

/* Literals share a section, where one more moves the rest. So they go by their contents, and all else by its name. */
static uint64_t hash_target(const struct object *o, const char *name, const GElf_Sym *symbol, size_t index,
                            int64_t addend)
{
    Elf_Scn *section = elf_getscn(o->elf, index);
    const bool is_section = GELF_ST_TYPE(symbol->st_info) == STT_SECTION;
    GElf_Shdr header = {0};

    gelf_getshdr(section, &header);

    const Elf_Data *data = (header.sh_flags & SHF_MERGE) ? elf_getdata(section, NULL) : NULL;
    const uint64_t at = symbol->st_value + (is_section ? (uint64_t)addend : 0);
    if (data && at < data->d_size) {
        const char *literal = (const char *)data->d_buf + at;

        if (!(header.sh_flags & SHF_STRINGS))
            return hash_bytes(span_of(literal, min64(header.sh_entsize, data->d_size - at)));
        /* A string of wide characters is taken with those after it. */
        return hash_string(
            span_of(literal, header.sh_entsize == 1 ? strnlen(literal, data->d_size - at) : data->d_size - at));
    }
    if (is_section || text_starts_with(name, ".L"))
        return hash_more(symbol->st_value + (uint64_t)addend, span_of_text(key_of(o->arena, section_name(o, &header))));
    return hash_more((uint64_t)addend, span_of_text(key_of(o->arena, name)));
}

/* What <<<>>> becomes, and the runtime's and the driver's calls, which may be wrapped in templates. */
static bool starts_a_launch(const char *name)
{
    return strstr(name, "cudaPushCallConfiguration") || strstr(name, "LaunchKernel") ||
           strstr(name, "LaunchCooperativeKernel");
}

static void add_references(struct object *o, Elf_Scn *section, const GElf_Shdr *header, const struct symbols *symbols)
{
    struct part *part = &o->parts[header->sh_info];
    GElf_Rela relocation;
    GElf_Shdr subject;
    GElf_Sym symbol;
    size_t home;

    gelf_getshdr(elf_getscn(o->elf, header->sh_info), &subject);
    for (int i = 0; gelf_getrela(elf_getdata(section, NULL), i, &relocation); i++) {
        const char *name = read_symbol(o, symbols, GELF_R_SYM(relocation.r_info), &symbol, &home)
                               ? elf_strptr(o->elf, symbols->names, symbol.st_name)
                               : NULL;

        if (name && (subject.sh_type == SHT_INIT_ARRAY || subject.sh_type == SHT_FINI_ARRAY))
            o->parts[home].runs_at_start = true;
        part->calls_exit |= name && text_equal(name, "exit");
        part->launches |= name && starts_a_launch(name);
        if (name && part->name)
            LIST_PUSH(o->arena, part->references,
                      (struct reference){relocation.r_offset,
                                         GELF_R_TYPE(relocation.r_info) +
                                             hash_target(o, name, &symbol, home, relocation.r_addend),
                                         o->parts[home].name ? &o->parts[home] : NULL});
    }
}

static void end_elf(void *elf)
{
    elf_end(*(Elf **)elf);
}

bool host_object_read(struct object *o, struct span bytes)
{
    Elf **elf = arena_defer(o->arena, end_elf, sizeof(Elf *));
    struct symbols symbols = {0};
    GElf_Shdr header;
    GElf_Sym symbol;

    elf_version(EV_CURRENT);
    o->elf = *elf = elf_memory(arena_copy(o->arena, bytes), bytes.size);
    if (!o->elf || elf_getshdrstrndx(o->elf, &o->section_names) != 0 || elf_getshdrnum(o->elf, &o->count) != 0)
        return false;
    o->parts = ARENA_NEW(o->arena, struct part, o->count);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(o->elf, section)) && gelf_getshdr(section, &header);) {
        add_part(o, section, &header);
        if (header.sh_type == SHT_SYMTAB_SHNDX)
            symbols.section_indices = elf_getdata(section, NULL);
        if (header.sh_type == SHT_SYMTAB) {
            symbols.entries = elf_getdata(section, NULL);
            symbols.names = header.sh_link;
        }
    }
    for (size_t i = 0, home; read_symbol(o, &symbols, i, &symbol, &home); i++) {
        o->parts[home].strong |= GELF_ST_BIND(symbol.st_info) == STB_GLOBAL;
        o->parts[home].weak |=
            GELF_ST_BIND(symbol.st_info) == STB_WEAK || GELF_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE;
    }
    for (Elf_Scn *section = NULL; (section = elf_nextscn(o->elf, section)) && gelf_getshdr(section, &header);)
        if (header.sh_type == SHT_RELA && header.sh_info < o->count)
            add_references(o, section, &header, &symbols);
    return true;
}

#include "host_code.h"

#include "base/hash.h"
#include "base/table.h"
#include "base/text.h"
#include "cubin/names.h"

#include <gelf.h>

struct object {
    struct arena *arena;
    Elf *elf;
    size_t section_names;
    text_list names;
    struct table hashes; /* section name's key -> hash of its bytes and of what they point at */
};

static const char *section_name(const struct object *o, const GElf_Shdr *header)
{
    const char *name = elf_strptr(o->elf, o->section_names, header->sh_name);

    return name ? name : "";
}

/* nvcc's own code, which lists the file's kernels and variables and so changes when the edit adds one. */
static bool is_registration(const char *name)
{
    static const char *const marks[] = {
        "cudaRegister",      "cudaUnregister", "cudaEntityRegister", "__nv_dummy_param_ref", "__nv_save_fatbinhandle",
        "__nv_init_managed", "_GLOBAL__sub_I", "__fatDeviceText",    "__cudaFatCubinHandle", "__module_id"};

    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(name, marks[i]))
            return true;
    return false;
}

static bool is_compared(const GElf_Shdr *header, const char *name)
{
    return header->sh_type == SHT_PROGBITS && !(header->sh_flags & SHF_MERGE) && !is_registration(name) &&
           (text_starts_with(name, ".text.") || text_starts_with(name, ".rodata.") || text_starts_with(name, ".data."));
}

/* Literals share a section, where one more moves the rest. So they go by their contents, and all else by its name. */
static uint64_t hash_target(const struct object *o, const GElf_Shdr *symbols, const GElf_Sym *symbol, int64_t addend)
{
    Elf_Scn *section = elf_getscn(o->elf, symbol->st_shndx);
    const bool is_section = GELF_ST_TYPE(symbol->st_info) == STT_SECTION;
    GElf_Shdr header = {0};

    gelf_getshdr(section, &header);

    const Elf_Data *data = (header.sh_flags & SHF_MERGE) ? elf_getdata(section, NULL) : NULL;
    const uint64_t at = symbol->st_value + (is_section ? (uint64_t)addend : 0);
    if (data && at < data->d_size) {
        const char *literal = (const char *)data->d_buf + at;

        return hash_bytes(span_of(literal, (header.sh_flags & SHF_STRINGS)
                                               ? strnlen(literal, data->d_size - at)
                                               : min64(header.sh_entsize, data->d_size - at)));
    }

    const char *name = is_section || text_starts_with(elf_strptr(o->elf, symbols->sh_link, symbol->st_name), ".L")
                           ? section_name(o, &header)
                           : elf_strptr(o->elf, symbols->sh_link, symbol->st_name);
    return hash_more((uint64_t)addend, span_of_text(name_key(o->arena, name)));
}

static void add_relocations(struct object *o, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Scn *table = elf_getscn(o->elf, header->sh_link);
    GElf_Shdr subject, symbols;
    GElf_Rela relocation;
    GElf_Sym symbol;

    if (!gelf_getshdr(elf_getscn(o->elf, header->sh_info), &subject) || !gelf_getshdr(table, &symbols))
        return;

    uint64_t *hash = table_get(&o->hashes, span_of_text(name_key(o->arena, section_name(o, &subject))));
    for (int i = 0; hash && gelf_getrela(elf_getdata(section, NULL), i, &relocation); i++)
        if (gelf_getsym(elf_getdata(table, NULL), (int)GELF_R_SYM(relocation.r_info), &symbol)) {
            const uint64_t parts[] = {relocation.r_offset, GELF_R_TYPE(relocation.r_info),
                                      hash_target(o, &symbols, &symbol, relocation.r_addend)};

            *hash = hash_more(*hash, span_of(parts, sizeof parts));
        }
}

static void end_elf(void *elf)
{
    elf_end(*(Elf **)elf);
}

static bool read_object(struct object *o, struct span bytes)
{
    Elf **elf = arena_defer(o->arena, end_elf, sizeof(Elf *));
    GElf_Shdr header;

    elf_version(EV_CURRENT);
    o->elf = *elf = elf_memory(arena_copy(o->arena, bytes), bytes.size);
    if (!o->elf || elf_getshdrstrndx(o->elf, &o->section_names) != 0)
        return false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(o->elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = section_name(o, &header);
        const Elf_Data *data = is_compared(&header, name) ? elf_getdata(section, NULL) : NULL;

        if (!data)
            continue;

        const uint64_t hash = hash_bytes(span_of(data->d_buf, data->d_size));
        *table_slot(o->arena, &o->hashes, span_of_text(name_key(o->arena, name))) =
            arena_copy(o->arena, span_of(&hash, sizeof hash));
        LIST_PUSH(o->arena, o->names, name);
    }
    for (Elf_Scn *section = NULL; (section = elf_nextscn(o->elf, section)) && gelf_getshdr(section, &header);)
        if (header.sh_type == SHT_RELA)
            add_relocations(o, section, &header);
    return true;
}

bool host_code_compare(struct arena *arena, struct span original, struct span edited, const char **changed,
                       struct error *err)
{
    struct object before = {.arena = arena}, after = {.arena = arena};

    if (!read_object(&before, original) || !read_object(&after, edited))
        return invalid(err, "the host compiler's output is not an ELF object");
    *changed = NULL;
    for (size_t i = 0; !*changed && i < before.names.count; i++) {
        const struct span key = span_of_text(name_key(arena, before.names.items[i]));
        const uint64_t *old = table_get(&before.hashes, key), *new = table_get(&after.hashes, key);

        if (!new || *old != *new)
            *changed = strrchr(before.names.items[i], '.') + 1;
    }
    return true;
}

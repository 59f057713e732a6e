#include "cubin/cubin.h"

#include "base/text.h"

bool is_cubin(struct span image)
{
    return image.size >= offsetof(Elf64_Ehdr, e_version) && memcmp(image.data, ELFMAG, SELFMAG) == 0 &&
           load16(image.data + offsetof(Elf64_Ehdr, e_machine)) == EM_CUDA;
}

#define CLONE_LIST(arena, list, spare)                                                                  \
    do {                                                                                                \
        (list).capacity = (list).count + (spare);                                                       \
        (list).items = memcpy(arena_alloc(arena, (list).capacity * sizeof *(list).items), (list).items, \
                              (list).count * sizeof *(list).items);                                     \
    } while (0)

struct cubin *cubin_clone(struct arena *arena, const struct cubin *original, size_t spare)
{
    struct cubin *copy = arena_copy(arena, span_of(original, sizeof *original));

    copy->arena = arena;
    CLONE_LIST(arena, copy->sections, spare);
    CLONE_LIST(arena, copy->symbols, spare);
    CLONE_LIST(arena, copy->functions, spare);
    for (size_t i = 0; i < copy->sections.count; i++)
        copy->sections.items[i].bytes.capacity = 0;
    return copy;
}

static uint32_t append_string(struct cubin *cubin, uint32_t table, const char *text)
{
    struct buffer *strings = &section_at(cubin, table)->bytes;
    const uint32_t offset = (uint32_t)strings->size;

    buffer_append(cubin->arena, strings, span_of(text, strlen(text) + 1));
    return offset;
}

uint32_t cubin_add_string(struct cubin *cubin, const char *text)
{
    return append_string(cubin, cubin_symbol_names(cubin), text);
}

const char *cubin_string(const struct cubin *cubin, uint32_t offset)
{
    const struct span strings = section_bytes(cubin, cubin_symbol_names(cubin));

    return offset < strings.size ? (const char *)strings.data + offset : "";
}

uint32_t cubin_add_section(struct cubin *cubin, const char *name, struct section section)
{
    section.name = name;
    section.name_offset = append_string(cubin, cubin->section_names, name);
    LIST_PUSH(cubin->arena, cubin->sections, section);
    return (uint32_t)cubin->sections.count - 1;
}

void cubin_remove_section(struct cubin *cubin, uint32_t id)
{
    struct section *section = section_at(cubin, id);

    section->removed = true;
    for (int form = 0; form < RELOCATION_FORMS; form++)
        if (section->relocations[form])
            section_at(cubin, section->relocations[form])->removed = true;
    if (section->symbol && section->side == SASS)
        cubin_blank_symbol(cubin, section->symbol);
}

uint32_t cubin_find_section(const struct cubin *cubin, const char *name)
{
    for (uint32_t id = 1; id < cubin->sections.count; id++)
        if (!section_at(cubin, id)->removed && text_equal(section_at(cubin, id)->name, name))
            return id;
    return 0;
}

uint32_t cubin_add_symbol(struct cubin *cubin)
{
    const uint32_t id = (uint32_t)cubin->symbols.count;

    LIST_PUSH(cubin->arena, cubin->symbols, (struct symbol){0});
    cubin_blank_symbol(cubin, id);
    return id;
}

void cubin_set_symbol(struct cubin *cubin, uint32_t id, const char *name, const struct symbol_entry entry[SIDES])
{
    struct symbol *symbol = symbol_at(cubin, id);
    const uint32_t name_offset =
        text_equal(symbol->name, name) ? symbol->entry[SASS].name_offset : cubin_add_string(cubin, name);

    symbol->name = name;
    FOR_EACH_SIDE (side) {
        symbol->entry[side] = entry[side];
        symbol->entry[side].name_offset = entry[side].info ? name_offset : 0;
    }
    symbol->entry[SASS].name_offset = name_offset;
    symbol->owner = symbol_section(cubin, symbol)->owner;
    if (entry[MERCURY].info && cubin_has_mercury(cubin))
        cubin->mercury_symbols = max32(cubin->mercury_symbols, id + 1);
}

void cubin_blank_symbol(struct cubin *cubin, uint32_t id)
{
    /* The form in which ptxas leaves its own dead symbols. */
    *symbol_at(cubin, id) = (struct symbol){.name = "", .entry = {{.other = STV_INTERNAL}, {.other = STV_INTERNAL}}};
}

uint32_t cubin_end_of_locals(const struct cubin *cubin, enum side side)
{
    uint32_t end = side == SASS ? (uint32_t)cubin->symbols.count : cubin->mercury_symbols;

    while (end > 1 && ELF64_ST_BIND(symbol_at(cubin, end - 1)->entry[side].info) != STB_LOCAL)
        end--;
    return end;
}

/* In ELF it is the first global symbol. NVIDIA's tools mix the two kinds, and most give the end of the locals. */
void cubin_close_symbol_tables(struct cubin *cubin, const struct cubin *original)
{
    FOR_EACH_SIDE (side) {
        const uint32_t table = original->module[side][ROLE_SYMBOLS];

        if (table && section_at(original, table)->info == cubin_end_of_locals(original, side))
            section_at(cubin, table)->info = cubin_end_of_locals(cubin, side);
    }
}

void cubin_drop_mercury(struct cubin *cubin)
{
    if (!cubin_has_mercury(cubin))
        return;
    for (uint32_t id = 1; id < cubin->sections.count; id++)
        section_at(cubin, id)->removed |= section_at(cubin, id)->side == MERCURY;
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        memset(function_at(cubin, id)->own[MERCURY], 0, sizeof function_at(cubin, id)->own[MERCURY]);
    memset(cubin->module[MERCURY], 0, sizeof cubin->module[MERCURY]);
    cubin->mercury_symbols = 0;
    cubin->header.e_flags = (cubin->header.e_flags & ~(uint32_t)NEW_FLAG_MERCURY) | NEW_FLAG_PLAIN_SASS;
}

/*
 * NVIDIA's tools put .shstrtab right after the ELF header, with a string ".text.<name>" for each function, and then
 * .strtab, which opens by repeating ".shstrtab". That is about 3% of a cubin, so unpacking can stop there. Any other
 * layout is unpacked and read whole.
 */
#include "fatbin/scan.h"

#include "base/text.h"
#include "cubin/cubin.h"
#include "fatbin/ptx.h"

static const char table_opening[] = "\0.shstrtab"; /* with its NUL */

static bool opens_with_section_names(struct span start)
{
    return span_holds(start, sizeof(Elf64_Ehdr), sizeof table_opening) &&
           memcmp(start.data + sizeof(Elf64_Ehdr), table_opening, sizeof table_opening) == 0;
}

static const uint8_t *end_of_section_names(struct span start)
{
    if (!opens_with_section_names(start))
        return NULL;

    /* Names are long, so going from NUL to NUL is several times as fast as memmem. */
    const uint8_t *at = start.data + sizeof(Elf64_Ehdr), *last = start.data + start.size - sizeof table_opening;
    while (at < last && (at = memchr(at + 1, '\0', (size_t)(last - at))))
        if (memcmp(at, table_opening, sizeof table_opening) == 0)
            return at;
    return NULL;
}

static bool holds_section_names(struct span start)
{
    return end_of_section_names(start);
}

/* The symbol table follows, and opens with a symbol of zeros. */
static const uint8_t *end_of_symbol_names(struct span start)
{
    static const Elf64_Sym null_symbol;
    const uint8_t *from = end_of_section_names(start);

    return from ? memmem(from, (size_t)(start.data + start.size - from), &null_symbol, sizeof null_symbol) : NULL;
}

static bool holds_symbol_names(struct span start)
{
    return end_of_symbol_names(start);
}

static void list_strings(struct arena *arena, const uint8_t *at, const uint8_t *end, const char *prefix,
                         bool keep_prefix, text_list *names)
{
    for (const uint8_t *nul; at < end && (nul = memchr(at, '\0', (size_t)(end - at))); at = nul + 1)
        if (text_starts_with((const char *)at, prefix))
            LIST_PUSH(arena, *names, (const char *)at + (keep_prefix ? 0 : strlen(prefix)));
}

void cubin_start_function_names(struct arena *arena, struct span start, text_list *names)
{
    const uint8_t *end = end_of_section_names(start);

    if (opens_with_section_names(start))
        list_strings(arena, start.data + sizeof(Elf64_Ehdr), end ? end + 1 : start.data + start.size,
                     CODE_SECTION_PREFIX, false, names);
}

bool entry_function_names(struct arena *arena, const struct entry *entry, bool with_copies, text_list *names,
                          struct error *err)
{
    bool (*const enough)(struct span) = with_copies ? holds_symbol_names : holds_section_names;
    struct span contents, name;
    bool kernel;

    if (entry->header.kind == ENTRY_PTX) {
        if (!entry_unpack(arena, entry, &contents, err))
            return false;
        while (ptx_next_function(&contents, &name, &kernel))
            LIST_PUSH(arena, *names, arena_text(arena, name));
        return true;
    }

    if (!entry_unpack_start(arena, entry, enough, &contents, err))
        return false;

    const uint8_t *sections_end = end_of_section_names(contents);
    const uint8_t *end = with_copies ? end_of_symbol_names(contents) : sections_end;
    if (sections_end && end) {
        list_strings(arena, contents.data + sizeof(Elf64_Ehdr), sections_end + 1, CODE_SECTION_PREFIX, false, names);
        if (with_copies)
            list_strings(arena, sections_end, end + 1, "$", true, names);
        return true;
    }

    const struct cubin *cubin = cubin_read(arena, contents, err);
    for (uint32_t id = 1; cubin && id < cubin->functions.count; id++)
        LIST_PUSH(arena, *names, function_at(cubin, id)->name);
    return cubin;
}

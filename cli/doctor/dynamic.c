#include "doctor/dynamic.h"

#include "code/input.h"

#include <limits.h>

/* By the segments, as the loader does: a file need have no sections. */
static bool segment_at(struct span file, const Elf64_Ehdr *header, size_t index, Elf64_Phdr *segment)
{
    if (index >= header->e_phnum || !span_holds(file, header->e_phoff, (index + 1) * sizeof *segment))
        return false;
    memcpy(segment, file.data + header->e_phoff + index * sizeof *segment, sizeof *segment);
    return true;
}

static bool entry_at(struct span table, size_t index, Elf64_Dyn *entry)
{
    if (!span_holds(table, index * sizeof *entry, sizeof *entry))
        return false;
    memcpy(entry, table.data + index * sizeof *entry, sizeof *entry);
    return entry->d_tag != DT_NULL;
}

static struct span find_strings(struct span file, const Elf64_Ehdr *header, struct span table)
{
    struct span bytes;
    uint64_t address = 0;
    Elf64_Phdr segment;
    Elf64_Dyn entry;

    for (size_t i = 0; entry_at(table, i, &entry); i++)
        if (entry.d_tag == DT_STRTAB)
            address = entry.d_un.d_ptr;
    for (size_t i = 0; segment_at(file, header, i, &segment); i++) {
        const uint64_t offset = address - segment.p_vaddr;

        if (segment.p_type == PT_LOAD && offset < segment.p_filesz &&
            span_slice(file, segment.p_offset, segment.p_filesz, &bytes))
            return span_of(bytes.data + offset, bytes.size - offset);
    }
    return (struct span){0};
}

static const char *string_at(struct arena *arena, struct span strings, uint64_t offset, size_t longest)
{
    if (offset >= strings.size)
        return "";

    const char *text = (const char *)strings.data + offset;
    return arena_text(arena, span_of(text, strnlen(text, min64(strings.size - offset, longest))));
}

static void read_entries(struct arena *arena, struct span table, struct span strings, struct dynamic *dynamic)
{
    enum { MOST_ENTRIES = 4096, LONGEST_SEARCH_PATH = 65536 };
    Elf64_Dyn entry;

    for (size_t i = 0; i < MOST_ENTRIES && entry_at(table, i, &entry); i++) {
        const uint64_t value = entry.d_un.d_val;

        if (entry.d_tag == DT_NEEDED)
            LIST_PUSH(arena, dynamic->needed, string_at(arena, strings, value, PATH_MAX));
        if (entry.d_tag == DT_SONAME)
            dynamic->soname = string_at(arena, strings, value, PATH_MAX);
        if (entry.d_tag == DT_RPATH)
            dynamic->rpath = string_at(arena, strings, value, LONGEST_SEARCH_PATH);
        if (entry.d_tag == DT_RUNPATH)
            dynamic->runpath = string_at(arena, strings, value, LONGEST_SEARCH_PATH);
        if (entry.d_tag == DT_FLAGS_1) {
            dynamic->is_program |= (value & DF_1_PIE) != 0;
            dynamic->ignores_system = value & DF_1_NODEFLIB;
        }
    }
}

struct dynamic dynamic_read(struct arena *arena, struct span file)
{
    struct span table = {0};
    bool interpreted = false;
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    if (file.size < sizeof header || memcmp(file.data, ELFMAG, SELFMAG) != 0 || file.data[EI_CLASS] != ELFCLASS64)
        return (struct dynamic){0};
    memcpy(&header, file.data, sizeof header);
    if ((header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_machine == EM_CUDA)
        return (struct dynamic){0};

    struct dynamic dynamic = {.loadable = true, .is_program = header.e_type == ET_EXEC, .machine = header.e_machine};
    for (size_t i = 0; segment_at(file, &header, i, &segment); i++) {
        interpreted |= segment.p_type == PT_INTERP;
        if (segment.p_type == PT_DYNAMIC)
            span_slice(file, segment.p_offset, segment.p_filesz, &table);
    }
    read_entries(arena, table, find_strings(file, &header, table), &dynamic);
    dynamic.is_static = dynamic.is_program && !interpreted;
    return dynamic;
}

struct dynamic dynamic_read_file(struct arena *arena, const char *path)
{
    struct arena *scratch = arena_child(arena);
    struct error unreadable;
    struct span bytes;
    const struct dynamic dynamic =
        input_map_file(scratch, path, &bytes, &unreadable) ? dynamic_read(arena, bytes) : (struct dynamic){0};

    arena_release(scratch);
    return dynamic;
}

bool is_for_another_machine(struct span start, unsigned machine)
{
    Elf64_Ehdr header;

    if (start.size < sizeof header || memcmp(start.data, ELFMAG, SELFMAG) != 0)
        return false;
    memcpy(&header, start.data, sizeof header);
    return header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != machine;
}

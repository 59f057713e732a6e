#include "fatbin/embedded.h"

#include "base/limits.h"
#include "cubin/cubin.h"

static bool extend_to(struct span from, uint64_t offset, uint64_t size, size_t *end)
{
    if (!span_holds(from, offset, size))
        return false;
    *end = max64(*end, offset + size);
    return true;
}

size_t cubin_extent(struct span from)
{
    Elf64_Ehdr header;
    Elf64_Shdr section;
    size_t end = sizeof header;

    if (from.size < sizeof header || !is_cubin(from))
        return 0;
    memcpy(&header, from.data, sizeof header);
    if (!span_holds(from, header.e_shoff, sizeof section))
        return 0;
    memcpy(&section, from.data + header.e_shoff, sizeof section);

    /* Where there are too many sections for the header's field, section 0 has their count. */
    const uint64_t count = header.e_shnum ? header.e_shnum : section.sh_size;
    if (count > LIMIT_SECTIONS || !extend_to(from, header.e_shoff, count * sizeof section, &end) ||
        !extend_to(from, header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize, &end))
        return 0;
    for (size_t i = 1; i < count; i++) {
        memcpy(&section, from.data + header.e_shoff + i * sizeof section, sizeof section);
        if (!section_is_memory_only(&(struct section){.type = section.sh_type, .flags = section.sh_flags}) &&
            !extend_to(from, section.sh_offset, section.sh_size, &end))
            return 0;
    }
    return end;
}

bool cubin_find_next(struct arena *arena, struct span *rest, struct image *image)
{
    static const uint8_t start[] = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT};
    struct error not_a_cubin;

    for (const uint8_t *found; rest->size && (found = memmem(rest->data, rest->size, start, sizeof start));) {
        const struct span from = span_of(found, rest->size - (size_t)(found - rest->data));
        const size_t size = cubin_extent(from), skipped = size ? size : 1;

        *rest = span_of(found + skipped, from.size - skipped);
        if (size && image_open(arena, span_of(found, size), image, &not_a_cubin))
            return true;
    }
    return false;
}

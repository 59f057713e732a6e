/* Measures how a file is arranged around its sections, so that the writer can arrange it in the same way. */
#include "base/limits.h"
#include "cubin/reader.h"
#include "cubin/write.h"
#include <stdlib.h>

/* The earlier SASS section whose bytes in the file this Mercury section shares, or 0. */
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

    cubin->style.tables_unaligned = header->e_shoff % TABLE_ALIGNMENT != 0;
    if (!cubin->style.section_table_first)
        cubin->style.table_slack =
            slack_before(header->e_shoff, cursor, cubin->style.tables_unaligned ? 1 : TABLE_ALIGNMENT);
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

struct file_range {
    uint64_t start, end;
    uint32_t section; /* id */
};

static int compare_ranges(const void *first, const void *second)
{
    const struct file_range *a = first, *b = second;

    if (a->start != b->start)
        return compare64(a->start, b->start);
    return a->end != b->end ? compare64(a->end, b->end) : compare64(a->section, b->section);
}

/* cuBLAS assembles cubins at run time, and stores their sections in an order and at offsets of its own. */
static void measure_positions(struct reader *r)
{
    struct cubin *cubin = r->cubin;
    struct file_range *ranges = ARENA_NEW(cubin->arena, struct file_range, cubin->sections.count);
    uint64_t cursor = contents_start(cubin);
    uint32_t count = 0;

    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);
        const uint64_t start = min64(r->offsets[id], r->image.size);

        if (!section->unplaced && !section->alias_of)
            ranges[count++] =
                (struct file_range){start, start + (section_is_memory_only(section) ? 0 : section->bytes.size), id};
    }
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    for (uint32_t i = 0; i < count; i++) {
        struct section *section = section_at(cubin, ranges[i].section);

        section->position = i + 1;
        section->slack = slack_before(ranges[i].start, cursor, 1);
        cursor = max64(cursor, ranges[i].end);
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
    if (first.p_flags == PF_R)
        r->cubin->style.segments = SEGMENTS_SPLIT;
    else if (last.p_type == PT_LOAD && last.p_offset == header->e_phoff && last.p_filesz)
        r->cubin->style.segments = SEGMENTS_TABLE_LAST;
    else
        r->cubin->style.segments = SEGMENTS_WITHOUT_TABLE;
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

bool file_style_measure(struct reader *r)
{
    return read_segment_style(r) && measure_gaps(r);
}

void file_style_confirm(struct reader *r)
{
    struct cubin *cubin = r->cubin;

    cubin->layout_understood = layout_matches(r);
    /* Program headers would have to be made again by rules that we do not know. */
    if (!cubin->layout_understood && !r->segments.size) {
        measure_positions(r);
        cubin->assembled = true;
        cubin->layout_understood = layout_matches(r);
    }
}

#include "record/search.h"

#include "base/limits.h"
#include "base/table.h"
#include "record/allocations.h"

#define LOWEST_ADDRESS (UINT64_C(1) << 32)
#define HIGHEST_ADDRESS (UINT64_C(1) << 57)

/* What can be mapped by itself at a replay. A kernel that reads past a part of an allocation then faults. */
#define GRANULE (UINT64_C(2) << 20)
#define WINDOWS_IN_THE_BUDGET 16u

/* A table of pointers is read for as long as pointers keep coming, and data only this far. */
#define PIECE_BYTES ((size_t)16 << 10)
#define QUIET_BYTES_DIRECT ((size_t)1 << 20)
#define MOST_SCANNED_BYTES ((size_t)64 << 20)

struct search {
    struct arena *arena;
    struct record *record;
    struct pause *pause;
    uint64_t most_bytes, bytes;
    bool in_windows;      /* only a part of a large allocation is taken */
    struct table pointed; /* the addresses in the record's pointers */
    struct table scanned; /* pieces */
    size_t scanned_bytes;
    uint8_t *piece;
};

static bool add_number(struct arena *arena, struct table *set, uint64_t number)
{
    return !table_get(set, span_of(&number, sizeof number)) &&
           table_add(arena, set, span_of(arena_copy(arena, span_of(&number, sizeof number)), sizeof number));
}

/* The position of the first region that ends after the address. */
static size_t region_from(const region_list *regions, uint64_t address)
{
    size_t low = 0, high = regions->count;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (regions->items[middle].address + regions->items[middle].size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct record_region *region_at(const region_list *regions, uint64_t address)
{
    const size_t at = region_from(regions, address);

    return at < regions->count && regions->items[at].address <= address ? &regions->items[at] : NULL;
}

static void insert_region(struct search *s, size_t at, struct record_region region)
{
    region_list *regions = &s->record->regions;

    LIST_PUSH(s->arena, *regions, region);
    memmove(regions->items + at + 1, regions->items + at, (regions->count - 1 - at) * sizeof region);
    regions->items[at] = region;
    s->bytes += region.size;
}

/* Adds the parts that no region has yet. */
static void cover(struct search *s, struct range range, const char *variable)
{
    const region_list *regions = &s->record->regions;

    while (range.start < range.end) {
        const size_t at = region_from(regions, range.start);
        const uint64_t end = at < regions->count ? min64(regions->items[at].address, range.end) : range.end;

        if (range.start < end)
            insert_region(s, at, (struct record_region){range.start, end - range.start, .variable = variable});
        range.start = regions->items[at].address + regions->items[at].size;
    }
}

/* A pointer into the middle of a huge allocation is one of many tensors there, as in llama.cpp's weights. */
static struct range part_to_take(struct search *s, struct range allocation, uint64_t address, bool indirect)
{
    const uint64_t size = allocation.end - allocation.start;
    const uint64_t window = align_up(s->most_bytes / WINDOWS_IN_THE_BUDGET, GRANULE);

    if ((indirect ? size <= s->most_bytes - s->bytes : !s->in_windows) || address == allocation.start || size <= window)
        return allocation;
    s->record->partial = true;
    return (struct range){max64(allocation.start, address / GRANULE * GRANULE),
                          min64(allocation.end, align_up(address + window, GRANULE))};
}

/* True if the word is a pointer. */
static bool follow(struct search *s, uint64_t word, const char *source, bool indirect)
{
    struct record *record = s->record;
    struct range range;

    if (word < LOWEST_ADDRESS || word >= HIGHEST_ADDRESS)
        return false;
    if (!region_at(&record->regions, word) || (s->in_windows && !indirect)) {
        /* It may point just past the end, as a reverse iterator does. */
        if (!allocation_find(word, &range) && (indirect || !allocation_find(word - 1, &range)))
            return false;
        range = part_to_take(s, range, word, indirect);
        if (indirect &&
            (range.end - range.start > s->most_bytes - s->bytes || record->regions.count >= LIMIT_RECORD_REGIONS / 2))
            return record->partial = true;
        cover(s, range, NULL);
    }
    if (record->pointers.count < LIMIT_RECORD_POINTERS && (add_number(s->arena, &s->pointed, word) || !indirect))
        LIST_PUSH(s->arena, record->pointers, (struct record_pointer){word, source, indirect});
    return true;
}

static void follow_parameters(struct search *s, const parameter_list *layout)
{
    for (const struct parameter *p = layout->items; p && p < layout->items + layout->count; p++)
        for (uint64_t at = align_up(p->offset, sizeof at);
             at + sizeof at <= min64((uint64_t)p->offset + p->size, s->record->parameters.size); at += sizeof at)
            follow(s, load64(s->record->parameters.data + at),
                   p->size == sizeof at ? arena_printf(s->arena, "%u", p->ordinal)
                                        : arena_printf(s->arena, "%u.%u", p->ordinal, (unsigned)(at - p->offset)),
                   false);
}

static void find_direct(struct search *s, const region_list *variables, const parameter_list *layout)
{
    s->record->regions = (region_list){0};
    s->record->pointers = (pointer_list){0};
    s->pointed = (struct table){0};
    s->bytes = 0;
    for (const struct record_region *v = variables->items; v && v < variables->items + variables->count; v++) {
        cover(s, (struct range){v->address, v->address + v->size}, v->variable);
        LIST_PUSH(s->arena, s->record->pointers, (struct record_pointer){v->address, v->variable, false});
    }
    follow_parameters(s, layout);
}

static bool scan_from(struct search *s, struct record_pointer pointer, struct error *err)
{
    const struct record_region *found = region_at(&s->record->regions, pointer.address);

    if (!found)
        return true;

    const uint64_t first = align_up(found->address, sizeof first), end = found->address + found->size;
    uint64_t at = max64(pointer.address / PIECE_BYTES * PIECE_BYTES, first);
    for (size_t quiet = 0, size; at < end && quiet <= (pointer.indirect ? 0 : QUIET_BYTES_DIRECT); at += size) {
        size = min64(end - at, PIECE_BYTES - at % PIECE_BYTES);
        quiet += size;
        if (!add_number(s->arena, &s->scanned, at))
            continue;
        if (!pause_read(s->pause, at, s->piece, size, err))
            return false;
        for (size_t i = 0; i + sizeof at <= size; i += sizeof at)
            quiet = follow(s, load64(s->piece + i), pointer.source, true) ? 0 : quiet;
        if ((s->scanned_bytes += size) > MOST_SCANNED_BYTES)
            break;
    }
    return true;
}

bool search_memory(struct arena *arena, struct record *record, const parameter_list *layout, struct pause *pause,
                   uint64_t most_bytes, struct error *err)
{
    struct search s = {arena, record, pause, most_bytes, .piece = arena_alloc(arena, PIECE_BYTES)};
    const region_list variables = record->regions;

    find_direct(&s, &variables, layout);

    const uint64_t whole = s.bytes;
    if ((s.in_windows = whole > most_bytes))
        find_direct(&s, &variables, layout);
    if (s.bytes > most_bytes)
        return refuse(err, "it reaches %.1f MiB, and `record_mib` allows %u", (double)whole / (1 << 20),
                      (unsigned)(most_bytes >> 20));
    if (record->regions.count > LIMIT_RECORD_REGIONS / 2)
        return refuse(err, "its module has more than %u variables", LIMIT_RECORD_REGIONS / 2);
    for (size_t i = 0; i < record->pointers.count && s.scanned_bytes <= MOST_SCANNED_BYTES; i++)
        if (!scan_from(&s, record->pointers.items[i], err))
            return false;
    return true;
}

#include "replay/places.h"

#include "base/text.h"
#include "code/filter.h"
#include "code/parameter_types.h"

#include <inttypes.h>
#include <stdlib.h>

struct division {
    struct arena *arena;
    const struct criteria *criteria;
    parameter_type_list declared;
    pointer_list pointers; /* by address */
    size_t next_pointer;
    struct table tables; /* the sources behind which pointers were found */
    place_list places;
};

bool source_is_named(const char *source, const char *name)
{
    return text_starts_with(source, name) && (!source[strlen(name)] || source[strlen(name)] == '.');
}

const char *place_name(struct arena *arena, const struct place *place)
{
    const char *source = place->pointer.source;

    if (!source)
        return arena_printf(arena, "the memory at 0x%" PRIx64, place->pointer.address);
    return arena_printf(arena, "%s%s " NAME_FORMAT, place->pointer.indirect ? "the memory behind " : "",
                        is_digit(source[0]) ? "parameter" : "the variable", demangle(arena, source));
}

/* The user's word for it comes first, then the kernel's name, and then the user's word for all. */
static const struct element_type *find_type(const struct division *d, const struct record_pointer *pointer)
{
    const struct element_type *named = NULL, *for_all = NULL, *declared = NULL;
    char *end;
    const size_t ordinal = strtoul(pointer->source, &end, 10);

    for (size_t i = 0; i < d->criteria->types.count; i++) {
        const struct type_choice *choice = &d->criteria->types.items[i];

        if (!choice->source)
            for_all = choice->type;
        else if (source_is_named(pointer->source, choice->source))
            named = choice->type;
    }
    if (!*end && ordinal < d->declared.count)
        declared = element_type_behind(d->arena, d->declared.items[ordinal].declared, pointer->indirect ? 2 : 1);
    return named ? named : declared ? declared : for_all;
}

static bool may_be_output(const struct division *d, const struct record_pointer *pointer)
{
    char *end;
    const size_t ordinal = strtoul(pointer->source, &end, 10);

    return !pointer->indirect && !table_get(&d->tables, span_of_text(pointer->source)) &&
           (*end || ordinal >= d->declared.count || !strstr(d->declared.items[ordinal].declared, " const*"));
}

/* Several pointers can be equal, as where a kernel works in place. */
static void take_pointer(const struct division *d, struct place *place, const struct record_pointer *pointer)
{
    const struct element_type *type = place->type ? NULL : find_type(d, pointer);

    if (!place->pointer.source)
        place->pointer = *pointer;
    place->may_be_output |= may_be_output(d, pointer);
    if (type && pointer->address % type->size == 0)
        place->type = type;
    for (size_t i = 0; i < d->criteria->ignored.count; i++)
        place->ignored |= source_is_named(pointer->source, d->criteria->ignored.items[i]);
}

static void divide_region(struct division *d, const struct record_region *region)
{
    struct place place = {region->address, region->address + region->size, .pointer.address = region->address,
                          .in_variable = region->variable};

    for (size_t i = d->next_pointer; i < d->pointers.count && d->pointers.items[i].address <= place.end; i++) {
        const struct record_pointer *pointer = &d->pointers.items[i];

        d->next_pointer += pointer->address < place.end;
        if (pointer->address < region->address || (pointer->address == place.end && place.pointer.source))
            continue;
        if (place.pointer.source && pointer->address != place.pointer.address) {
            const uint64_t end = place.end;

            place.end = pointer->address;
            LIST_PUSH(d->arena, d->places, place);
            place = (struct place){pointer->address, .end = end, .in_variable = region->variable};
        }
        take_pointer(d, &place, pointer);
    }
    LIST_PUSH(d->arena, d->places, place);
}

static void add_outside(struct arena *arena, place_list *places, uint64_t start, uint64_t end, const struct place *near)
{
    if (start < end)
        LIST_PUSH(arena, *places, (struct place){start, end, near->pointer, .outside = true});
}

/* Most of a gap goes to the place before it, since overruns are the commoner fault. */
static place_list add_gaps(struct arena *arena, const struct memory *memory, const place_list *inside)
{
    const struct place *next = inside->items, *end = inside->items + inside->count;
    place_list all = {0};

    for (size_t i = 0; i < memory->segments.count; i++) {
        const struct segment *segment = &memory->segments.items[i];

        add_outside(arena, &all, segment->start, next->start, next);
        for (; next < end && next->start < segment->end; next++) {
            const bool last = next + 1 == end || next[1].start >= segment->end;
            const uint64_t middle = last ? segment->end : next[1].start - (next[1].start - next->end) / 4;

            LIST_PUSH(arena, all, *next);
            add_outside(arena, &all, next->end, middle, next);
            if (!last)
                add_outside(arena, &all, middle, next[1].start, next + 1);
        }
    }
    return all;
}

static int compare_pointers(const void *first, const void *second)
{
    const struct record_pointer *a = first, *b = second;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return a->indirect != b->indirect ? a->indirect - b->indirect : strverscmp(a->source, b->source);
}

place_list places_find(struct arena *arena, const struct record *record, const struct memory *memory,
                       const struct criteria *criteria)
{
    struct division d = {arena, criteria, parameter_types(arena, record->function), .pointers = record->pointers};

    if (!record->regions.count)
        return d.places;
    d.pointers.items = arena_copy(arena, span_of(d.pointers.items, d.pointers.count * sizeof *d.pointers.items));
    for (size_t i = 0; i < d.pointers.count; i++)
        if (d.pointers.items[i].indirect)
            table_add(arena, &d.tables, span_of_text(d.pointers.items[i].source));
    qsort(d.pointers.items, d.pointers.count, sizeof *d.pointers.items, compare_pointers);
    for (size_t i = 0; i < record->regions.count; i++)
        divide_region(&d, &record->regions.items[i]);
    return add_gaps(arena, memory, &d.places);
}

/* Merges .debug_frame, and cuts the old bodies out of the other debug sections. */
#include "splice/linking.h"
#include "splice/passes.h"

/* A CIE and the FDEs after it. NVIDIA's tools give each function, and each copy inside one, a record of its own. */
struct record {
    uint64_t start, end;
    uint32_t owner; /* function id */
    bool wanted;
    struct record *next; /* of the same function */
    uint64_t shift;      /* from its old offset to its new */
};

struct frames {
    const struct cubin *cubin;
    uint32_t section;
    LIST(struct record) records;
    size_t last_found; /* relocations mostly come in order, forwards or backwards */
};

static bool split_records(struct arena *arena, struct frames *frames)
{
    const struct span bytes = section_bytes(frames->cubin, frames->section);

    for (uint64_t at = 0, end; at < bytes.size; at = end) {
        if (!span_holds(bytes, at, FRAME_ADDRESS_AT) || load32(bytes.data + at) != UINT32_MAX)
            return false;

        const uint64_t length = load64(bytes.data + at + FRAME_LENGTH_AT);
        if (length < sizeof(uint64_t) || !span_holds(bytes, at + FRAME_HEADER_BYTES, length))
            return false;
        end = at + FRAME_HEADER_BYTES + length;
        if (load64(bytes.data + at + FRAME_CIE_POINTER_AT) == UINT64_MAX)
            LIST_PUSH(arena, frames->records, (struct record){.start = at});
        if (!frames->records.count)
            return false;
        frames->records.items[frames->records.count - 1].end = end;
    }
    return true;
}

static struct record *record_at(struct frames *frames, uint64_t offset)
{
    size_t low = frames->last_found ? frames->last_found - 1 : 0, high = min64(low + 3, frames->records.count);

    if (low >= high || offset < frames->records.items[low].start || offset >= frames->records.items[high - 1].end)
        low = 0, high = frames->records.count;
    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (offset >= frames->records.items[middle].end)
            low = middle + 1;
        else
            high = middle;
    }
    frames->last_found = low;
    return low < frames->records.count && offset + sizeof(uint64_t) > offset &&
                   offset + sizeof(uint64_t) <= frames->records.items[low].end
               ? &frames->records.items[low]
               : NULL;
}

static bool read_frames(struct arena *arena, struct frames *frames)
{
    struct relocation relocation;

    if (!split_records(arena, frames))
        return false;
    FOR_EACH_RELOCATION (relocation, frames->cubin, frames->section) {
        struct record *record = record_at(frames, relocation.offset);
        const uint32_t owner = symbol_at(frames->cubin, relocation.symbol)->owner;

        if (!record || (owner && record->owner && owner != record->owner))
            return false;
        record->owner = owner ? owner : record->owner;
    }
    return true;
}

/* An FDE points at its CIE by an offset in the section, which lies in the field or in a relocation's addend. */
static void copy_record(struct splice *s, const struct frames *frames, struct record *record, struct buffer *into)
{
    const struct span bytes = section_bytes(frames->cubin, frames->section);
    const size_t size = record->end - record->start, start = into->size;
    uint8_t *copy = memcpy(buffer_extend(s->arena, into, size), bytes.data + record->start, size);

    record->wanted = true;
    record->shift = start - record->start;
    for (uint64_t at = 0; (at += FRAME_HEADER_BYTES + load64(copy + at + FRAME_LENGTH_AT)) < size;)
        if (!cubin_is_relocatable(s->result) || load64(copy + at + FRAME_CIE_POINTER_AT))
            store64(copy + at + FRAME_CIE_POINTER_AT, start);
}

/* New records take the last old one's place, since their order shows a later splice the module's files. */
static void copy_records(struct splice *s, struct frames *ours, struct frames *theirs, struct buffer *into)
{
    struct record **first = ARENA_NEW(s->arena, struct record *, s->donor->functions.count);
    size_t *last_old = ARENA_NEW(s->arena, size_t, s->target->functions.count);

    for (size_t i = 0; i < ours->records.count; i++)
        last_old[ours->records.items[i].owner] = i;
    for (size_t i = theirs->records.count; i-- > 0;) {
        struct record *record = &theirs->records.items[i];

        record->next = first[record->owner];
        first[record->owner] = record;
    }
    for (size_t i = 0; i < ours->records.count; i++) {
        const uint32_t owner = ours->records.items[i].owner, source = s->source[owner];

        if (!source && !function_at(s->result, owner)->removed)
            copy_record(s, ours, &ours->records.items[i], into);
        for (; source && i == last_old[owner] && first[source]; first[source] = first[source]->next)
            copy_record(s, theirs, first[source], into);
    }
    for (size_t i = 0; i < theirs->records.count; i++)
        if (!theirs->records.items[i].wanted && s->destination[theirs->records.items[i].owner])
            copy_record(s, theirs, &theirs->records.items[i], into);
}

static bool copy_relocations(struct splice *s, struct frames *frames, uint32_t into)
{
    const bool from_donor = frames->cubin == s->donor;
    const uint32_t own_symbol = section_at(frames->cubin, frames->section)->symbol;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, frames->cubin, frames->section) {
        const struct record *record = record_at(frames, relocation.offset);
        const bool points_at_cie = own_symbol && relocation.symbol == own_symbol;

        if (!record->wanted ||
            (from_donor && s->links && (points_at_cie || link_action(s->donor, &relocation) == LINK_DROP)))
            continue;
        relocation.offset += record->shift;
        if (points_at_cie) {
            uint8_t *field = buffer_edit(s->arena, &section_at(s->result, into)->bytes) + relocation.offset;
            const uint64_t cie = record->start + record->shift;

            store64(field, relocation.form == FORM_REL ? cie : 0);
            relocation.addend = relocation.form == FORM_RELA ? (int64_t)cie : 0;
            relocation.symbol = section_at(s->result, into)->symbol;
        } else if (from_donor) {
            relocation.symbol = s->symbol_map[relocation.symbol];
        }
        if (!relocation.symbol)
            return false;
        relocation_add(s->result, into, &relocation);
    }
    return true;
}

static bool merge_side(struct splice *s, enum side side)
{
    const uint32_t section = s->target->module[side][ROLE_FRAMES];
    struct frames ours = {.cubin = s->target, .section = section};
    struct frames theirs = {.cubin = s->donor, .section = s->donor->module[side][ROLE_FRAMES]};
    struct buffer bytes = {0};

    if (!read_frames(s->arena, &ours) || !read_frames(s->arena, &theirs))
        return false;
    buffer_reserve(s->arena, &bytes, section_size(s->target, section) + section_size(s->donor, theirs.section));
    copy_records(s, &ours, &theirs, &bytes);
    section_at(s->result, section)->bytes = bytes;
    relocations_clear(s->result, section);
    return copy_relocations(s, &ours, section) && copy_relocations(s, &theirs, section);
}

bool merge_unwind_records(struct splice *s)
{
    FOR_EACH_SIDE (side)
        if (s->target->module[side][ROLE_FRAMES] && !merge_side(s, side))
            return refuse(s->err, "the unwind records (.debug_frame) are not understood; rebuild the program instead");
    return true;
}

/* Without their relocations, the old lines and variables describe no address. The new body gets none. */
void drop_stale_debug_records(struct splice *s)
{
    struct relocation relocation;

    for (uint32_t id = 1; id < s->target->sections.count; id++) {
        const struct section *section = section_at(s->target, id);

        if (section->role != ROLE_OTHER || (section->flags & SHF_ALLOC) || !relocation_count(s->target, id))
            continue;
        relocations_clear(s->result, id);
        FOR_EACH_RELOCATION (relocation, s->target, id)
            if (!splice_drops_symbol(s, relocation.symbol))
                relocation_add(s->result, id, &relocation);
    }
}

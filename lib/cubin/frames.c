#include "cubin/frames.h"

#include "cubin/records.h"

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
            LIST_PUSH(arena, frames->records, (struct frame_record){.start = at});
        if (!frames->records.count)
            return false;
        frames->records.items[frames->records.count - 1].end = end;
    }
    return true;
}

struct frame_record *frames_record_at(struct frames *frames, uint64_t offset)
{
    /* The last one found and its two neighbours are tried before all the others. */
    size_t low = frames->last_found ? frames->last_found - 1 : 0, high = min64(low + 3, frames->records.count);

    if (low >= high || offset < frames->records.items[low].start || offset >= frames->records.items[high - 1].end) {
        low = 0;
        high = frames->records.count;
    }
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

bool frames_read(struct arena *arena, struct frames *frames)
{
    struct relocation relocation;

    if (!split_records(arena, frames))
        return false;
    FOR_EACH_RELOCATION (relocation, frames->cubin, frames->section) {
        struct frame_record *record = frames_record_at(frames, relocation.offset);
        const uint32_t owner = symbol_at(frames->cubin, relocation.symbol)->owner;

        if (!record || (owner && record->owner && owner != record->owner))
            return false;
        record->owner = owner ? owner : record->owner;
    }
    return true;
}

static uint64_t entry_size(const uint8_t *entry)
{
    return FRAME_HEADER_BYTES + load64(entry + FRAME_LENGTH_AT);
}

/* An FDE points at its CIE by an offset in the section, which lies in the field or in a relocation's addend. */
void frames_copy_record(struct arena *arena, const struct frames *frames, struct frame_record *record,
                        struct buffer *into)
{
    const struct span bytes = section_bytes(frames->cubin, frames->section);
    const size_t size = record->end - record->start, start = into->size;
    uint8_t *copy = memcpy(buffer_extend(arena, into, size), bytes.data + record->start, size);

    record->wanted = true;
    record->shift = start - record->start;
    /* The first entry is the CIE. */
    for (uint64_t at = entry_size(copy); at < size; at += entry_size(copy + at))
        if (!frames->for_linker || load64(copy + at + FRAME_CIE_POINTER_AT))
            store64(copy + at + FRAME_CIE_POINTER_AT, start);
}

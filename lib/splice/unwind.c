/* Merges .debug_frame, and cuts the old bodies out of the other debug sections. */
#include "cubin/frames.h"
#include "splice/linking.h"
#include "splice/passes.h"

/* New records take the last old one's place, since their order shows a later splice the module's files. */
static void copy_records(struct splice *s, struct frames *ours, struct frames *theirs, struct buffer *into)
{
    struct frame_record **first = ARENA_NEW(s->arena, struct frame_record *, s->donor->functions.count);
    size_t *last_old = ARENA_NEW(s->arena, size_t, s->target->functions.count);

    for (size_t i = 0; i < ours->records.count; i++)
        last_old[ours->records.items[i].owner] = i;
    for (size_t i = theirs->records.count; i-- > 0;) {
        struct frame_record *record = &theirs->records.items[i];

        record->next = first[record->owner];
        first[record->owner] = record;
    }
    for (size_t i = 0; i < ours->records.count; i++) {
        const uint32_t owner = ours->records.items[i].owner, source = s->source[owner];

        if (!source && !function_at(s->result, owner)->removed)
            frames_copy_record(s->arena, ours, &ours->records.items[i], into);
        for (; source && i == last_old[owner] && first[source]; first[source] = first[source]->next)
            frames_copy_record(s->arena, theirs, first[source], into);
    }
    for (size_t i = 0; i < theirs->records.count; i++)
        if (!theirs->records.items[i].wanted && s->destination[theirs->records.items[i].owner])
            frames_copy_record(s->arena, theirs, &theirs->records.items[i], into);
}

static bool copy_relocations(struct splice *s, struct frames *frames, uint32_t into)
{
    const bool from_donor = frames->cubin == s->donor;
    const uint32_t own_symbol = section_at(frames->cubin, frames->section)->symbol;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, frames->cubin, frames->section) {
        const struct frame_record *record = frames_record_at(frames, relocation.offset);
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
    const bool for_linker = cubin_is_relocatable(s->result);
    struct frames ours = {s->target, section, .for_linker = for_linker};
    struct frames theirs = {s->donor, s->donor->module[side][ROLE_FRAMES], .for_linker = for_linker};
    struct buffer bytes = {0};

    if (!frames_read(s->arena, &ours) || !frames_read(s->arena, &theirs))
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

#include "cubin/notes.h"

#define NOTE_ALIGNMENT 4u

bool note_next(struct span *rest, struct note *note)
{
    Elf64_Nhdr header;

    if (rest->size < sizeof header)
        return false;
    memcpy(&header, rest->data, sizeof header);

    const uint64_t contents_at = sizeof header + align_up(header.n_namesz, NOTE_ALIGNMENT);
    if (!span_slice(*rest, contents_at, header.n_descsz, &note->contents))
        return false;
    note->type = header.n_type;
    note->owner.data = rest->data + sizeof header;
    note->owner.size = strnlen((const char *)note->owner.data, header.n_namesz);

    const uint64_t end = min64(rest->size, align_up(contents_at + header.n_descsz, NOTE_ALIGNMENT));
    *rest = span_of(rest->data + end, rest->size - end);
    return true;
}

bool cubin_add_note(struct cubin *cubin, const char *section_name, const struct note *note, struct error *err)
{
    const Elf64_Nhdr header = {(uint32_t)note->owner.size + 1, (uint32_t)note->contents.size, note->type};
    uint32_t id = cubin_find_section(cubin, section_name);

    if (!id)
        id = cubin_add_section(cubin, section_name,
                               (struct section){.type = SHT_NOTE, .alignment = NOTE_ALIGNMENT, .role = ROLE_OTHER});
    if (section_at(cubin, id)->type != SHT_NOTE)
        return invalid(err, "section " NAME_FORMAT " does not hold notes", section_name);

    struct buffer *bytes = &section_at(cubin, id)->bytes;
    buffer_put(cubin->arena, bytes, align_up(bytes->size, NOTE_ALIGNMENT), span_of(&header, sizeof header));
    buffer_append(cubin->arena, bytes, note->owner);
    buffer_put(cubin->arena, bytes, align_up(bytes->size + 1, NOTE_ALIGNMENT), note->contents);
    buffer_pad_to(cubin->arena, bytes, align_up(bytes->size, NOTE_ALIGNMENT));
    return true;
}

struct span cubin_own_notes(const struct cubin *cubin)
{
    const uint32_t section = cubin_find_section(cubin, OWN_NOTES_SECTION);

    return section_at(cubin, section)->type == SHT_NOTE ? section_bytes(cubin, section) : span_of(NULL, 0);
}

bool cubin_add_own_note(struct cubin *cubin, enum own_note type, struct span contents, struct error *err)
{
    return cubin_add_note(cubin, OWN_NOTES_SECTION, &(struct note){span_of_text("cubinshim"), type, contents}, err);
}

#include "rules/ptx_note.h"

#include "base/hash.h"
#include "cubin/notes.h"

/* The note holds these, then the options, a NUL, and the PTX. */
struct hashes {
    uint64_t module, cubin;
};

/* Of what an edit of the cubin would change. */
static uint64_t hash_of_contents(const struct cubin *cubin)
{
    uint64_t hash = 0;

    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if (section->side == SASS && section->role < ROLE_SYMBOLS && !section->removed &&
            !section_is_memory_only(section))
            hash = hash_more(hash, section_bytes(cubin, id));
    }
    return hash;
}

bool ptx_note_read(const struct cubin *cubin, struct ptx_note *result, struct error *err)
{
    struct span notes = cubin_own_notes(cubin), rest;
    struct hashes hashes;
    struct note note;

    *result = (struct ptx_note){0};
    while (note_next(&notes, &note)) {
        if (note.type != NOTE_TYPE_PTX)
            continue;

        const uint8_t *end = span_slice(note.contents, sizeof hashes, note.contents.size - sizeof hashes, &rest)
                                 ? memchr(rest.data, '\0', rest.size)
                                 : NULL;
        if (!end)
            return invalid(err, "its PTX note is damaged; build it again");
        memcpy(&hashes, note.contents.data, sizeof hashes);
        if (!hashes.cubin || hashes.cubin == hash_of_contents(cubin))
            *result = (struct ptx_note){span_of(end + 1, rest.size - (size_t)(end + 1 - rest.data)),
                                        (const char *)rest.data, hashes.module};
    }
    return !notes.size || invalid(err, "its notes are damaged; build it again");
}

bool ptx_note_add(struct cubin *cubin, const struct ptx_note *note, struct error *err)
{
    const struct hashes hashes = {note->module, hash_of_contents(cubin)};
    struct buffer contents = {0};

    buffer_append(cubin->arena, &contents, span_of(&hashes, sizeof hashes));
    buffer_append(cubin->arena, &contents, span_of(note->options, strlen(note->options) + 1));
    buffer_append(cubin->arena, &contents, note->text);
    return cubin_add_own_note(cubin, NOTE_TYPE_PTX, buffer_span(contents), err);
}

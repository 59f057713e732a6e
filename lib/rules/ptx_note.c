#include "rules/ptx_note.h"

#include "cubin/notes.h"

/* The note holds the module's hash in 8 bytes, the options, a NUL, and the PTX. */
bool ptx_note_read(const struct cubin *cubin, struct ptx_note *result, struct error *err)
{
    struct span notes = cubin_own_notes(cubin), rest;
    struct note note;

    *result = (struct ptx_note){0};
    while (note_next(&notes, &note)) {
        if (note.type != NOTE_TYPE_PTX)
            continue;

        const uint8_t *end = span_slice(note.contents, sizeof(uint64_t), note.contents.size - sizeof(uint64_t), &rest)
                                 ? memchr(rest.data, '\0', rest.size)
                                 : NULL;
        if (!end)
            return invalid(err, "its PTX note is damaged; build it again");
        *result = (struct ptx_note){span_of(end + 1, rest.size - (size_t)(end + 1 - rest.data)),
                                    (const char *)rest.data, load64(note.contents.data)};
    }
    return !notes.size || invalid(err, "its notes are damaged; build it again");
}

bool ptx_note_add(struct cubin *cubin, const struct ptx_note *note, struct error *err)
{
    struct buffer contents = {0};

    store64(buffer_extend(cubin->arena, &contents, sizeof note->module), note->module);
    buffer_append(cubin->arena, &contents, span_of(note->options, strlen(note->options) + 1));
    buffer_append(cubin->arena, &contents, note->text);
    return cubin_add_own_note(cubin, NOTE_TYPE_PTX, buffer_span(contents), err);
}

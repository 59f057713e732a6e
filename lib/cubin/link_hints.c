#include "cubin/link_hints.h"

#include "cubin/notes.h"

#define READ_LIST(arena, list, bytes)                                         \
    do {                                                                      \
        (list).count = (list).capacity = (bytes).size / sizeof *(list).items; \
        (list).items = arena_copy(arena, bytes);                              \
    } while (0)

#define WRITE_LIST(cubin, type, list, err) \
    (!(list).count || cubin_add_own_note(cubin, type, span_of((list).items, (list).count * sizeof *(list).items), err))

struct link_hints link_hints_read(struct arena *arena, const struct cubin *cubin)
{
    struct link_hints hints = {0};
    struct note note;

    for (struct span rest = cubin_own_notes(cubin); note_next(&rest, &note);)
        if (note.type == NOTE_TYPE_CAPSULE_FIELDS)
            READ_LIST(arena, hints.fields, note.contents);
        else if (note.type == NOTE_TYPE_SHARED_PLACES)
            READ_LIST(arena, hints.places, note.contents);
        else if (note.type == NOTE_TYPE_UNEDITED)
            READ_LIST(arena, hints.unedited, note.contents);
    return hints;
}

bool link_hints_write(struct cubin *cubin, const struct link_hints *hints, struct error *err)
{
    return WRITE_LIST(cubin, NOTE_TYPE_CAPSULE_FIELDS, hints->fields, err) &&
           WRITE_LIST(cubin, NOTE_TYPE_SHARED_PLACES, hints->places, err) &&
           WRITE_LIST(cubin, NOTE_TYPE_UNEDITED, hints->unedited, err);
}

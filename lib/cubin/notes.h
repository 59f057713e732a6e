/* ELF notes. */
#pragma once

#include "cubin/cubin.h"

struct note {
    struct span owner; /* without its NUL */
    uint32_t type;
    struct span contents;
};

/* Takes the next note off a note section's bytes. */
bool note_next(struct span *rest, struct note *note);

/* The notes that `build` writes. A type is also its format's version. */
#define OWN_NOTES_SECTION ".note.cubinshim"
enum own_note {
    NOTE_TYPE_TEMPLATE = 1,
    NOTE_TYPE_PTX = 2,
    NOTE_TYPE_CAPSULE_FIELDS = 3,
    NOTE_TYPE_SHARED_PLACES = 4,
    NOTE_TYPE_UNEDITED = 5,
    NOTE_TYPE_OWN_SHAPE = 6 /* empty: it tells a reader without YAML that the template has a launch shape */
};

/* Empty if it has none. */
struct span cubin_own_notes(const struct cubin *cubin);
bool cubin_add_own_note(struct cubin *cubin, enum own_note type, struct span contents, struct error *err);

/* Adds the note to the section of that name, which is made if it is missing. */
bool cubin_add_note(struct cubin *cubin, const char *section_name, const struct note *note, struct error *err);

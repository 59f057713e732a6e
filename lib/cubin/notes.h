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

/* Adds the note to the section of that name, which is made if it is missing. */
bool cubin_add_note(struct cubin *cubin, const char *section_name, const struct note *note, struct error *err);

/* The libraries that an operand's files need: which the loader would find, and what to say of the others. */
#pragma once

#include "doctor/loader.h"

struct needs {
    struct examination *e;
    const char *environment; /* the site-packages that the operand lies in; or NULL */
    bool wheel_brings_cuda;  /* through its requirements */
    LIST(const struct needer *) needers;
    size_t next_needer, next_name;
    struct table found; /* the names that the loader has resolved */
    text_list present;  /* every library that the search came by; Python packages load these for each other */
    LIST(struct missing *) missing;
    struct table missing_by_name;
};

void needs_add(struct needs *needs, const struct needer *needer);
void needs_note_file(struct needs *needs, const char *path);

/* The next library that would be loaded, in the loader's order, and who needs it. NULL at the end. */
const char *needs_next(struct needs *needs, const struct needer **needer);

/* `strictly` is for a program, which does not start without every one. */
void needs_report(struct needs *needs, bool strictly);

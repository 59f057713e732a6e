/* The libraries that an operand's files need: which the loader would find, and what to say of the others. */
#pragma once

#include "doctor/closure.h"
#include "doctor/runtime.h"

/* A program or library that the search came by, and did not reach as another's need. */
struct root {
    const struct needer *file;
    bool embeds_runtime;
    struct closure closure;
};

struct needs {
    struct examination *e;
    const char *environment; /* the site-packages that the operand lies in; or NULL */
    bool of_python;          /* whose packages load libraries for each other */
    bool wheel_brings_cuda;  /* through its requirements */
    LIST(struct root) roots;
    size_t next_root, next_dependency;
    struct library_files files;
    struct table found;        /* a path for each name that some root resolves */
    struct table of_programs;  /* the names that some program loads */
    struct table brought;      /* the real paths of the libraries that some root loads */
    text_list present, packed; /* the libraries that the search came by, on disk and in wheels */
    struct late_runtimes late;
};

/* A program or library, for any processor. */
void needs_add(struct needs *needs, const struct needer *needer, struct span bytes);

/* Any file on disk. */
void needs_note_file(struct needs *needs, const char *path);

/* The next library that would be loaded, in the loader's order, and who needs it. NULL at the end. */
const char *needs_next(struct needs *needs, const struct needer **needer);

/* `strictly` is for a program that was named, which does not start without every one. */
void needs_report(struct needs *needs, bool strictly);

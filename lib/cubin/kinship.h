/* Functions whose names differ, but that come from one definition in the source. */
#pragma once

#include "base/arena.h"

/* How many definitions these functions come from: the instances of one template count once. */
size_t count_definitions(struct arena *arena, const text_list *names);

/* A kernel of a file that the program has only under another mangled name. */
struct renaming {
    const char *in_file, *in_program;
};

typedef LIST(struct renaming) renaming_list;

/*
 * Pairs each kernel that has no namesake with a function of the same base name that the file lacks. A template of which
 * some instance has a namesake is left out: its other instances are merely not the program's.
 */
renaming_list find_renamings(struct arena *arena, const text_list *file_kernels, const text_list *program_functions);

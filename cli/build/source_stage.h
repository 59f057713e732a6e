/*
 * Lets an edited copy compile as if it lay in its original's place: with that __FILE__, those names for what is
 * static, and those headers, apart from the ones that have a copy of their own.
 */
#pragma once

#include "build/compiler_flags.h"

#define STAGED_STEM "cubinshim_source"

struct source_stage {
    struct arena *arena;
    const char *directory; /* scratch; the compiler may write there */
    const char *input;
    text_list flags; /* the user's, and those that the staging needs */

    const char *source, *spelled;
    const char *beside_source, *beside_original;
    text_list include_directories;
    const char *copy_root, *original_root; /* the trees that mirror each other; NULL if they are one */
};

/* What a staged file's path holds if it was found only beside the edit. */
#define BESIDE_EDIT "/beside-edit"

/* `text` is the source's. `original` and `edit` may be the same file. `directory` must not exist. */
bool source_stage_make(struct source_stage *stage, struct arena *arena, const char *directory, const char *source,
                       struct span text, const char *original, const char *edit, const struct compiler_flags *flags,
                       struct error *err);

/* A tool's output, with the user's own files in the place of the staged ones. */
const char *source_stage_restore_paths(const struct source_stage *stage, const char *text);

/* The path by which the compiler would have found the file without the staging. */
const char *source_stage_unstaged(const struct source_stage *stage, const char *path);

bool files_have_same_contents(struct arena *arena, const char *one, const char *other);

/* Refuses if the compiler has read the original of a header whose copy is edited. `headers` are resolved paths. */
bool source_stage_check_headers(const struct source_stage *stage, const text_list *headers, struct error *err);

/* A cubin as a text manifest and a file for each section (docs/files.md). */
#pragma once

#include "cubin/cubin.h"

#define MANIFEST_NAME "manifest.yaml"
#define MANIFEST_FORMAT 1

/* By file_style.segments. */
#define MANIFEST_SEGMENT_NAMES                         \
    {                                                  \
        "none", "without-table", "table-last", "split" \
    }

struct manifest_file {
    const char *name;
    struct span contents;
};

typedef LIST(struct manifest_file) manifest_files;

/* Returns the manifest's text. The files borrow from the cubin. */
struct span manifest_write(struct arena *arena, const struct cubin *cubin, manifest_files *files);

struct manifest_source {
    const char *name; /* for messages */
    struct span text;
    bool (*read_file)(void *context, struct arena *arena, const char *name, struct span *contents, struct error *err);
    void *context;
    struct arch drop_capsules_for; /* sm 0 to keep them */
};

/* The cubin's bytes. */
bool manifest_pack(struct arena *arena, const struct manifest_source *source, struct span *image, struct error *err);

/* From each string of a table to where it first stands, plus 1. A name that stands elsewhere needs `name_at`. */
struct table manifest_index_strings(struct arena *arena, struct span strings);

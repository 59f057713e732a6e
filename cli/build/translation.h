/*
 * From a source to its PTX. Where there is an original, the same run of nvcc gives the host's code, and the original's
 * results are cached.
 */
#pragma once

#include "build/source_stage.h"
#include "build/toolchain.h"

enum source_role { EDITED, ORIGINAL, SOURCE_ROLES };

struct translation {
    struct span ptx;
    struct span host_object; /* of a source's first translation only */
    text_list headers;       /* resolved paths */
    bool defines_externs;    /* as nvcc does with an `extern` variable, where nothing will be linked */
    bool keeps_lines;        /* __LINE__ has its value in the host's code */
    struct source_stage stage;
};

struct translator {
    struct toolchain *tools;
    const char *sources[SOURCE_ROLES]; /* the original may be NULL */
    struct span texts[SOURCE_ROLES];
    struct translation_run *with_host[SOURCE_ROLES];
    struct table runs;
    text_list edits_headers; /* of all its runs so far */
    bool original_only;      /* it stands for the edit too, to try flags on it */
};

static inline bool source_is_ptx(const char *path)
{
    return text_ends_with_any_case(path, ".ptx");
}

/* Begins on both sources, side by side. */
void translator_start(struct translator *translator, const struct compilation *how);

/* NULL on failure. */
const struct translation *translator_get(struct translator *translator, enum source_role role,
                                         const struct compilation *how, struct error *err);

/* Two translations whose host objects can be compared. */
bool translator_get_host_sides(struct translator *translator, const struct translation *sides[SOURCE_ROLES],
                               struct error *err);

/* After a failure: an original that is being compiled still goes into the cache. */
void translator_close(struct translator *translator);

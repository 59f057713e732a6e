/* Which of a linked target's source files the donor stands for, and so whose statics it may see. */
#pragma once

#include "cubin/source_files.h"

struct scopes {
    struct source_files target, donor;
    id_list *stands_for; /* by the donor's file: files of the target; NULL where the target is a single file */
};

enum visibility { HIDDEN, UNDECIDED, VISIBLE_TO_ALL, IN_SAME_FILE };

struct scopes scopes_find(struct arena *arena, const struct cubin *target, const struct cubin *donor);

/* Whether the target's symbol can be what the donor's, which has the same key, means. */
enum visibility scopes_visibility(const struct scopes *scopes, const struct cubin *target, uint32_t target_symbol,
                                  const struct cubin *donor, uint32_t donor_symbol);

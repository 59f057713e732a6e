/* What became of a replacement in one image. */
#pragma once

#include "cubin/function.h"
#include "rules/own_shape.h"
#include "splice/splice.h"

enum outcome_kind { OUTCOME_SPLICED, OUTCOME_REFUSED, OUTCOME_MISSED };

struct outcome {
    enum outcome_kind kind;
    const char *file;
    uint64_t file_hash;
    const char *function; /* the target's name; NULL if it is about the file */
    struct arch arch;
    const char *reason;        /* unless it was spliced */
    bool outdated;             /* a miss that building the file again would mend, and so is worth saying at once */
    bool recompiling_may_help; /* a refusal that the same source may escape, compiled in another way */

    /* Of a splice. */
    struct resources before, after;
    uint64_t code_before, code_after; /* hashes */
    text_list new_variables;          /* in global memory, that the file defines and the program does not */
    struct own_shape shape;           /* of a kernel that the file itself replaces */
    struct dimensions required_block; /* of the new code */
    bool kernel;
    bool indirect;    /* a kernel whose own code stays, but which calls a replaced function */
    bool control;     /* the same as the original */
    bool independent; /* of the file's other kernels */
    bool from_ptx;
    /* Its offsets had to be moved, which another compiler's code may not allow; or it adds constants that cannot be. */
    bool padding_would_help;
    bool idle; /* in an entry that no visible device runs */
};

typedef LIST(struct outcome) outcome_list;

static inline bool outcome_splices_kernel(const struct outcome *outcome)
{
    return outcome->kind == OUTCOME_SPLICED && outcome->kernel && !outcome->idle;
}

/* One for each pair, and one for each other kernel that calls a replaced function. Each starts as `common`. */
void outcomes_add_splices(struct arena *arena, outcome_list *outcomes, struct outcome common,
                          const struct cubin *before, const struct cubin *after, const struct splice_pair *pairs,
                          size_t count);

/* Its `new_variables`, by their names in `result`. `original` is the program's cubin, with its names indexed. */
text_list outcome_new_variables(struct arena *arena, const struct cubin *original, const struct cubin *donor,
                                const struct cubin *result);

/* Gives it its own copy of that list, in `arena`. */
void outcome_keep_variables(struct arena *arena, struct outcome *outcome);

/* The line that the user sees. */
const char *outcome_text(struct arena *arena, const struct outcome *outcome);

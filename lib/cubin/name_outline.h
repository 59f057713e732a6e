/*
 * What a mangled name says. An outline leaves out its parameters, and the namespaces in its template arguments.
 *
 * A whole demangler can take megabytes of stack, which a host's thread does not have. This reads the part of the
 * Itanium ABI that kernels use, to a fixed depth, and in time and memory that are linear in the name's length.
 */
#pragma once

#include "base/arena.h"

#define LONGEST_OUTLINE 256u /* longer text is cut there */

enum word_kind { WORD_NAME, WORD_TYPE, WORD_VALUE, WORD_ORDINAL /* of a lambda in its function, as "#2" */ };

struct word {
    const char *text;
    enum word_kind kind;
};

struct name_outline {
    const char *scope;       /* "at::native::", or empty */
    const char *base;        /* "reduce_kernel" */
    const char *arguments;   /* "<512, 1, ReduceOp<float>>", or empty; NULL if they could not all be read */
    LIST(struct word) words; /* of the arguments, in their order, as far as they could be read */
};

/* A name that is not mangled is its own base. */
struct name_outline name_outline(struct arena *arena, const char *name);

/* With the namespaces that an outline leaves out, as in `k<a::Op>`. The name itself if it cannot be read. */
const char *name_spelled_out(struct arena *arena, const char *name, bool with_parameters);

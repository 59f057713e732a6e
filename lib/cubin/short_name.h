/* Functions' names as people read them in a table or a log. Safe on a small stack, so the shim uses them too. */
#pragma once

#include "base/arena.h"

#define SHORT_NAME_WIDTH 72u

/*
 * `scale<256>`: no parameters, and of template arguments that are too long, only those that say most, as in
 * `vectorized_elementwise_kernel<CUDAFunctor_add, float, ..>`.
 */
const char *short_name(struct arena *arena, const char *name);

/*
 * One for each name, printable and of at most `width` bytes. Where two would read the same, they show an argument that
 * differs, or else their namespaces, or else their parameters.
 */
text_list short_names(struct arena *arena, const text_list *names, size_t width);

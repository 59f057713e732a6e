/* Lists an entry's functions cheaply, to tell whether it is worth reading. */
#pragma once

#include "fatbin/image.h"

/*
 * May name a function that is not there, but misses none that has code of its own. `with_copies` adds the copies of
 * device functions inside kernels ($kernel$function), at about twice the cost.
 */
bool entry_function_names(struct arena *arena, const struct entry *entry, bool with_copies, text_list *names,
                          struct error *err);

/* As much as the start of a cubin tells, even of one that is cut short. */
void cubin_start_function_names(struct arena *arena, struct span start, text_list *names);

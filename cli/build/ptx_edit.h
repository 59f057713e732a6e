/* The changes that `build` makes to PTX so that its code fits a module that is already compiled. */
#pragma once

#include "cubin/cubin.h"

#define PADDING_KERNEL "__cubinshim_pad_kernel"

struct span ptx_rename(struct arena *arena, struct span ptx, const char *from, const char *to);

/* Puts its addresses after the target's in bank 4, and its constants where the target has them in bank 3. */
struct span ptx_pad(struct arena *arena, struct span ptx, const struct cubin *target);

/* A file whose one kernel calls these device functions, since nvlink drops those that no kernel calls. */
struct span ptx_caller_of(struct arena *arena, struct span ptx, const text_list *functions);

/* `file`, and then an empty definition of each function and variable that `ptx` expects of other files. */
struct span ptx_add_stand_ins(struct arena *arena, struct span file, struct span ptx);

/*
 * Where to put a new constant in code that can never be given another offset. Every file built for a module would
 * claim the bytes after the `taken` ones, so its name picks a place further on, with room for `needed` bytes after it.
 */
uint64_t new_constant_offset(struct span name, uint64_t taken, uint64_t needed);

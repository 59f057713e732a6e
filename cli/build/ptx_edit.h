/* The changes that `build` makes to PTX to rename a kernel, and the PTX that it writes to link code on its own. */
#pragma once

#include "cubin/cubin.h"

#define PADDING_KERNEL "__cubinshim_pad_kernel"

/* Its .version, .target and .address_size. */
struct span ptx_header(struct span ptx);

struct span ptx_rename(struct arena *arena, struct span ptx, const char *from, const char *to);

/* A file whose one kernel calls these device functions, since nvlink drops those that no kernel calls. */
struct span ptx_caller_of(struct arena *arena, struct span ptx, const text_list *functions);

/* `file`, and then an empty definition of each function and variable that `ptx` expects of other files. */
struct span ptx_add_stand_ins(struct arena *arena, struct span file, struct span ptx);

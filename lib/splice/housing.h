/*
 * Makes room for a compiler's code in a cubin that no compiler made. cuBLAS assembles one for each nvjet kernel, with
 * an older ABI and none of the module-wide sections. As the kernel is all that it holds, nothing of it need be kept.
 */
#pragma once

#include "cubin/cubin.h"

/* One kernel, and no other function, variable or data that the host or the new code could miss. */
bool is_lone_kernel(const struct cubin *cubin);

/*
 * An otherwise empty module in the donor's format, with the target's kernel under the same function and symbol ids.
 * It is fit only to be spliced into: the kernel has just the code and attributes that a replacement is checked against.
 */
struct cubin *house_lone_kernel(struct arena *arena, const struct cubin *target, const struct cubin *donor,
                                struct error *err);

/* What a function's own instructions need of its block. Linking mixes that with its callees' needs, or drops it. */
#pragma once

#include "cubin/cubin.h"

/* Whether it accesses shared memory, or may form the address of a variable there. */
bool code_may_use_shared(const struct cubin *cubin, const struct function *function);

/* One more than the highest barrier that it can name. */
uint32_t code_barriers(const struct cubin *cubin, const struct function *function);

bool code_reads_block_z(const struct cubin *cubin, const struct function *function);

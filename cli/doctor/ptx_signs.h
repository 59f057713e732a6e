/* ptxas parses PTX far faster than it compiles it, but finds some faults only as it lays out the code. */
#pragma once

#include "base/arena.h"

/* Whether it declares a function that nothing defines, or more shared or constant memory than the chip may have. */
bool ptx_may_fail_after_parsing(struct arena *arena, struct span ptx, unsigned sm, bool is_relocatable);

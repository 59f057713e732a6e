/* ptxas parses PTX far faster than it compiles it, but finds some faults only as it lays out the code. */
#pragma once

#include "base/arena.h"

/* Such as a function that nothing defines, 32-bit addresses, or more shared or constant memory than the chip has. */
bool ptx_may_fail_after_parsing(struct arena *arena, struct span ptx, unsigned sm, bool is_relocatable);

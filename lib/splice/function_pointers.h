#pragma once

#include "cubin/cubin.h"

/* Whether the function calls through a pointer or takes a function's address, in either convention. */
bool function_uses_pointers(struct arena *arena, const struct cubin *cubin, uint32_t function);

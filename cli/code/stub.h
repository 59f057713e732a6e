#pragma once

#include "cubin/cubin.h"

/* Prints the source of an empty kernel with this one's name, parameter layout and launch contract. */
void print_stub(struct arena *arena, const struct cubin *cubin, const struct function *kernel);

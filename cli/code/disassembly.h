/* Instruction diffs, through nvdisasm and diff. */
#pragma once

#include "code/input.h"

/* Prints how the two functions' instructions differ. Fails if a tool is missing or fails. */
bool print_instruction_diff(struct arena *arena, const struct unit *a, const struct function *a_function,
                            const struct unit *b, const struct function *b_function, struct error *err);

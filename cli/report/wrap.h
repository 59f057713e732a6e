/* Text that is too long for one line. */
#pragma once

#include "base/output.h"

/* Prints `lead` and then `text`, which is broken at blanks and goes on after `indent` of them. No word is broken. */
void print_wrapped(struct arena *arena, enum colour colour, const char *lead, const char *text, size_t indent,
                   size_t width);

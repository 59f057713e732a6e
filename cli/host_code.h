/* Tells whether an edit changes the host's side of a source file, which we cannot replace. */
#pragma once

#include "base/arena.h"

/*
 * Compares two objects compiled with a section for each function. `*changed` is a function or variable of the original
 * that the edit changes or lacks, or NULL. What only the edit has is never called, and does not count.
 */
bool host_code_compare(struct arena *arena, struct span original, struct span edited, const char **changed,
                       struct error *err);

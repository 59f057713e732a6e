/* A source's flags, from the compile_commands.json that CMake, Meson and Bear write. */
#pragma once

#include "compiler_flags.h"

/*
 * Adds the flags of the first of `sources` that the file lists. If `path` is NULL it is the nearest file that lists
 * one, and there need be none. `*used` is NULL then.
 */
bool compile_commands_read(struct arena *arena, const char *path, const text_list *sources,
                           struct compiler_flags *flags, const char **used, struct error *err);

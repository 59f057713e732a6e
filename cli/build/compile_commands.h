/* A source's flags, from the compile_commands.json that CMake, Meson and Bear write. */
#pragma once

#include "build/compiler_flags.h"

struct project_command {
    const char *database;
    const char *description; /* "command 3 of DATABASE" */
    struct compiler_flags flags;
};

typedef LIST(struct project_command) project_command_list;

/*
 * The commands for the first of `sources` that the file lists, without those that repeat another's flags. If `path` is
 * NULL, every file near them is read, the nearest first, and there need be none.
 */
bool compile_commands_read(struct arena *arena, const char *path, const text_list *sources,
                           project_command_list *commands, struct error *err);

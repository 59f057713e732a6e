/* The flags that say what to make of a source. `try` takes them too, and hands them to `build`. */
#pragma once

#include "base/command.h"

enum {
    SOURCE_FLAG_ORIGINAL,
    SOURCE_FLAG_FUNCTION,
    SOURCE_FLAG_AS,
    SOURCE_FLAG_ARCH,
    SOURCE_FLAG_NVCC,
    SOURCE_FLAG_COMPILE_COMMANDS,
    FIRST_SHAPE_FLAG,
    SOURCE_FLAG_COUNT = FIRST_SHAPE_FLAG + SHAPE_KEYS
};

// clang-format off
#define SOURCE_FLAGS                                                                                \
    {"original", 0, "FILE", "the unedited file: take only the edit, and check the host's side"},    \
    {"function", 'f', "NAME", "only this function: mangled, demangled, a glob, a handle or a code hash"},     \
    {"as", 0, "NAME", "let the source's one kernel stand in for this one of the target"},           \
    {"arch", 0, "SM", "only the code that this device runs"},                                       \
    {"nvcc", 0, "PATH", "the compiler, instead of the project's or the one on PATH"},               \
    {"compile-commands", 0, "FILE", "where the flags are, or `none`"},                              \
    {"grid", 0, "G", "its own grid: one to three numbers, or factors on the program's such as x1/2"}, \
    {"block", 0, "B", "its own block, likewise: 256, or 16,16, or x2"},                             \
    {"shared", 0, "N", "its own bytes of dynamic shared memory"}
// clang-format on

bool source_flags_read_shape(const struct invocation *call, struct own_shape *shape);

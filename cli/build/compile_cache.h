/* Compilers' results, kept in the user's cache directory. Whatever goes wrong with it is a miss. */
#pragma once

#include "base/arena.h"

bool compile_cache_get(struct arena *arena, uint64_t key, struct span *parts, size_t count);
void compile_cache_put(struct arena *arena, uint64_t key, const struct span *parts, size_t count);

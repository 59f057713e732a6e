/* Tells, without running the preprocessor, whether it would still read the same for a source. */
#pragma once

#include "base/arena.h"

#include <time.h>

/*
 * `source` has a NUL after it, `headers` are those that it read, and `directories` are searched. 0 if a header is gone,
 * or has changed since `since`, which may be NULL.
 */
uint64_t headers_hash(struct arena *arena, struct span source, const text_list *headers, const text_list *directories,
                      const struct timespec *since);

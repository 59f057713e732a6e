/* The current snapshot of the configuration and the directory. */
#pragma once

#include "host/process.h"

/*
 * A reference to the rules as they are now; NULL, with the reason said, if they cannot be read at all.
 *
 * A large directory is not searched for files that were overwritten in place on every call, unless `thorough`.
 * `*searched` says whether it was.
 */
struct snapshot *store_current(const struct process *process, bool thorough, bool *searched);

uint64_t monotonic_ns(void);

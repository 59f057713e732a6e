/* The current snapshot of the configuration and the directory. */
#pragma once

#include "host/process.h"

/*
 * A reference to the rules as they are now, for a load: it waits a little for a file that is being saved. NULL, with
 * the reason said, if they cannot be read at all, or under `strict` if the snapshot is incomplete.
 *
 * Every call searches for files that were overwritten in place, `thorough` or not, and sets `*searched`.
 */
struct snapshot *store_current(const struct process *process, bool thorough, bool *searched);

/* Never waits: a file that is being saved is there as it was before. NULL if the rules cannot be read at all. */
struct snapshot *store_without_waiting(const struct process *process);

uint64_t monotonic_ns(void);

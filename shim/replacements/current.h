/* The current snapshot of the configuration and the directory. Both give a reference, or NULL with the reason said. */
#pragma once

#include "host/process.h"

/* Waits a little for a file that is being saved. */
struct snapshot *snapshot_for_load(const struct process *process);

/* A file that is being saved is there as it was before. */
struct snapshot *snapshot_without_waiting(const struct process *process);

/* Whether the directory has had a replacement at any time. */
bool snapshots_had_files(void);

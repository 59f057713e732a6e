/*
 * The shim's life in a process. Nothing is settled before the first load, and nothing is freed at exit, because other
 * libraries load code from their constructors and destructors.
 */
#pragma once

#include "rules/snapshot.h"

#include <stdatomic.h>

/* What holds for the whole run. The directory, the templates, `strict` and `fix_smem` follow the configuration. */
struct process {
    struct environment environment;
    struct settings settings;
    bool passive; /* nothing is configured that needs a look at each image */
    bool live, ab, profile;
};

extern const struct process *_Atomic started_process;

/* Reads the configuration on the first call. NULL if memory ran out, and then the next call tries again. */
const struct process *process_settings(void);

/* Whether it would be if it loaded something now. That does not settle it: a program may yet set its variables. */
bool process_would_be_passive(void);

/* As process_settings(), for a load: it also makes this process one that reports at exit. */
const struct process *process_start(void);

static inline const struct process *process_if_started(void)
{
    return atomic_load_explicit(&started_process, memory_order_acquire);
}

/* With %p replaced by the process id. */
const char *process_path(struct arena *arena, const char *pattern);

/* The one lock. It is held for a few steps on lists only: never over a driver call, an arena or the loader. */
void shim_lock(void);
void shim_unlock(void);

/* Keeps errno and thread cancellation as they were, around work of ours on one of the host's threads. */
struct host_state {
    int error_number;
    int cancellation;
};

struct host_state host_state_save(void);
void host_state_restore(struct host_state state);

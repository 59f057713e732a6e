/*
 * What holds for the whole run. Nothing is settled before the first load, and nothing is freed at exit, because other
 * libraries load code from their constructors and destructors.
 */
#pragma once

#include "rules/snapshot.h"

#include <stdatomic.h>

/* The directory, the templates, `strict` and `fix_smem` follow the configuration as it changes. */
struct process {
    struct environment environment;
    struct settings settings;
    bool passive; /* nothing is configured that needs a look at each image */
    bool live, ab, profile, records;
    bool follows_all; /* every module and kernel: under any of those four */
};

extern const struct process *_Atomic started_process;

/* Set once a load has found a replacement with a launch shape of its own among the rules. */
extern atomic_bool launches_are_redirected;

/* Reads the configuration on the first call. NULL if that failed for a passing reason; the next call tries again. */
const struct process *process_settings(struct error *err);

/* All that is known of `strict` while there are no settings. */
bool process_is_strict_by_variable(void);

/* Whether it would be passive if it loaded something now. A program may yet set its variables. */
bool process_would_be_passive(void);

static inline const struct process *process_if_started(void)
{
    return atomic_load_explicit(&started_process, memory_order_acquire);
}

static inline bool launches_are_watched(void)
{
    const struct process *process = process_if_started();

    return process && (process->follows_all || launches_are_redirected);
}

/* With %p replaced by the process id. */
const char *process_path(struct arena *arena, const char *pattern);

/* Whether descriptor 2 is still what the process was started with. Any other file there is the host's own. */
bool process_has_its_stderr(void);

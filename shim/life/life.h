/* The shim's life in a process: its start, forks, and its end. */
#pragma once

#include "host/process.h"

/* Before any of our locks is first used. */
void life_guard_forks(void);

/* Gives the settings, and makes this process one that reports at its end. NULL as for process_settings(). */
const struct process *life_begin_load(struct error *err);

/* After a load has succeeded. */
void life_note_module(void);

/* For _exit, which may be called from a signal handler or after vfork. */
void life_end_abruptly(void);

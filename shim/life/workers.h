/*
 * Our two threads. The watcher follows the directory, under `live`. The reporter collects and reports timings, under
 * `ab` or `profile`; it is apart so that results reach the event file while the watcher compiles or waits for the GPU.
 */
#pragma once

#include "host/process.h"

/* Starts those that the settings call for, unless they run. */
void workers_start(const struct process *process);

/* Waits until they have finished what they are doing, but not for ever. */
void workers_stop(void);

/* Has the reporter run `work`, and waits likewise. It is safe in a signal handler. False if there is no reporter. */
bool workers_run_last(void (*work)(void));

/* In a forked child, which has no such threads. */
void workers_forget(void);

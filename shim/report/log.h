/* One line for each thing that the user should know. */
#pragma once

#include "rules/options.h"

/* The same line comes at most a few times. */
void say(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));
void say_once(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Call when the process starts. */
void log_note_stderr(void);

/* Runs work that writes files. A closed pipe or a size limit then gives an error, and not a signal that kills the host.
 */
bool run_without_signals(arena_work *work, void *context, struct error *err);

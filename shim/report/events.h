/* The event file: JSON Lines, described in docs/files.md. Each call does nothing if there is none, and cannot fail. */
#pragma once

#include "host/process.h"
#include "report/event_file.h"
#include "rules/outcome.h"
#include "timing/results.h"

bool events_wanted(void);

/* `fill` adds the event's own keys. */
void event_write(const char *kind, void (*fill)(struct json event, const void *context), const void *context);

void event_start(const struct process *process);

/* Writes the repeats that no line stands for yet. */
void events_finish(void);

/* `kind` is "splice", "refusal", "miss" or "failure". */
void event_outcome(const char *kind, const struct outcome *outcome);

/* `kind` is "swap" or "revert". `number` counts the changes in mid-run, and is 0 for what a load does. */
void event_change(const char *kind, const struct outcome *outcome, uint64_t number);

/* Something that concerns no one replacement. */
void event_note(const char *kind, const char *text);

/* A provisional one is written over the last at `place`, so that the file does not grow. False if it was lost. */
bool event_result(const struct kernel_result *result, struct event_place *place);

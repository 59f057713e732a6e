/* The event file: JSON Lines, described in docs/files.md. Each call does nothing if there is none, and cannot fail. */
#pragma once

#include "base/json.h"
#include "host/process.h"
#include "rules/outcome.h"

bool events_wanted(void);

/* `fill` adds the event's own keys. */
void event_write(const char *kind, void (*fill)(struct json event, const void *context), const void *context);

void event_start(const struct process *process);

/* `kind` is "splice", "refusal", "miss", "swap" or "revert". */
void event_outcome(const char *kind, const struct outcome *outcome);

/* Something that concerns no one replacement. */
void event_note(const char *kind, const char *text);

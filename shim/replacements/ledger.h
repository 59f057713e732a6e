/* Remembers what each replacement came to, and at exit tells of those that never applied. */
#pragma once

#include "host/process.h"
#include "rules/outcome.h"

/* Says it, writes its event, and remembers it. */
void ledger_record(struct arena *arena, const struct outcome *outcome);

/* Remembers only, for an outcome that the caller tells of in its own way. */
void ledger_remember(const struct outcome *outcome);

/* The rules under which the program loads something, and each function in it. */
void ledger_note_load(const struct snapshot *snapshot);
void ledger_note_function(const char *name, const char *key);
bool ledger_has_seen_loads(void);

/* As plan_host.other_body_seen. */
bool ledger_other_body_seen(void *context, const char *label, struct arch arch, uint64_t body_hash);

void ledger_report_misses(void);
void ledger_report_no_loads(const struct process *process);

/* What became of each replacement. */
#pragma once

#include "rules/outcome.h"
#include "rules/snapshot.h"

/* Says it, writes its event, and remembers it. The same is said at most that many times for one version of a file. */
void fate_tell(struct arena *arena, const struct outcome *outcome, unsigned most);

/* Remembers only, for an outcome that the caller tells of in its own way. */
void fate_remember(const struct outcome *outcome);

/* The best that this version of the file came to; a miss without a reason if nothing is known. */
struct outcome fate_recall(struct arena *arena, const struct replacement *replacement);

/*
 * Forgets files that have left the directory, or a search loop that names each candidate anew would grow without end.
 */
void fates_forget_absent(struct arena *arena, const struct snapshot *snapshot);

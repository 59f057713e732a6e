/*
 * A file that changes several kernels ties them together: new and old code may not work side by side, so it cannot be
 * swapped in one launch at a time. This keeps track of such files, over all modules. LOCK_WRITER.
 */
#pragma once

#include "host/counters.h"
#include "rules/outcome.h"
#include "rules/snapshot.h"

/* True if a file has now been found to change a second kernel. */
bool ties_note(struct arena *arena, const outcome_list *outcomes);

/*
 * Whether one of these files is such, and not `independent`. For files that run already, give all that is `planned` for
 * their module, since the user may have said so since; otherwise NULL.
 */
bool ties_bind(const outcome_list *outcomes, const struct snapshot *snapshot, const outcome_list *planned);

/* Forgets the files whose hashes are not in that set. */
void ties_keep_only(struct arena *arena, const struct table *hashes);

void ties_forget(void); /* in a forked child */

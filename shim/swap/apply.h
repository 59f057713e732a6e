/* Brings the kernels of one module in line with its plan. LOCK_WRITER. */
#pragma once

#include "swap/changes.h"

enum applied { APPLIED_ALL, APPLIED_IN_PART, APPLIED_IN_PART_FOR_NOW };

enum applied plan_apply(struct arena *arena, const struct module_plan *planned);

/* Under A/B, stops what alternates there and has turned out to be tied. */
void stop_tied_kernels(struct arena *arena, struct module *module, const struct snapshot *snapshot);

/* Brings the kernels of one module in line with its plan. LOCK_WRITER. */
#pragma once

#include "registry/records.h"
#include "rules/snapshot.h"

struct module_plan {
    struct module *module;
    const struct snapshot *snapshot;
    struct plan_host host;
    struct plan plan;
    bool at_load;
};

/* False if something was refused. */
bool plan_apply(struct arena *arena, const struct module_plan *planned);

/* Under A/B, stops what alternates there and has turned out to be tied. */
void stop_tied_kernels(struct module *module, const struct snapshot *snapshot);

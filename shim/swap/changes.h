/* Lists what a module's plan means for each kernel: under A/B for each of its candidates. LOCK_WRITER. */
#pragma once

#include "rules/snapshot.h"
#include "swap/second_image.h"

struct module_plan {
    struct module *module;
    const struct snapshot *snapshot;
    struct plan_host host;
    struct plan plan;
    bool at_load;
};

/* The outcomes are those of the files that change the kernel or its callees. */
struct change {
    struct kernel *kernel;
    outcome_list loaded, planned;
    struct second_image *running; /* NULL if the program's module runs */
    struct situation situation;

    /* For whoever applies it. */
    enum step step;
    struct second_image *prepared;
};

typedef LIST(struct change *) kernel_change_list;

kernel_change_list changes_list(struct arena *arena, const struct module_plan *planned);

/* What is told of it: the planned files as one, or the running ones if it goes back to the program's code. */
struct outcome change_subject(struct arena *arena, const struct change *change);

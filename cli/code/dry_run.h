/* What the shim would do to the code in some files, found by the same code as at a load, and printed. */
#pragma once

#include "code/input.h"
#include "rules/plan.h"
#include "rules/snapshot.h"

struct dry_run {
    struct arena *arena;
    const struct snapshot *snapshot;
    struct plan_host host;
    struct table first_bodies; /* "arch label" -> hash, or 0 once there have been two */
    struct table settled;      /* files that were spliced or refused */
    struct table refusals;     /* files */
    struct table near_misses;  /* file -> text */
    struct table seen;
    text_list functions; /* of the inputs, each once */
    bool refused;
};

/* The driver's, or NULL if none is installed. */
plan_compiler *dry_run_compiler(void);

/* `devices` are SM numbers; with none, all code counts as able to run. */
void dry_run_begin(struct dry_run *run, struct arena *arena, const struct snapshot *snapshot, const id_list *devices);

bool dry_run_input(struct dry_run *run, const struct input *input, struct error *err);

/* After the last input: tells of the replacements that applied nowhere, and counts them. */
size_t dry_run_report_misses(struct dry_run *run);

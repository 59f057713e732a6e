/* The temporary directory through which `try`, its jobs and the shim in the program talk to each other. */
#pragma once

#include "try/edit.h"
#include "try/processes.h"

/* Those that the user can give. */
#define WORKSPACE_SETTINGS (1u << OPTION_RECORD_KERNELS | 1u << OPTION_RECORD_MIB | 1u << OPTION_RECORD_SECONDS)

struct workspace {
    const char *root;
    const char *dump;    /* the modules that have launched something */
    const char *records; /* of the source's kernels */
    const char *patches; /* the edits that are offered to the program */
    const char *passes;  /* the shapes for which it may run them */
    const char *events;
    const char *temporary;                   /* the jobs' TMPDIR */
    const char *output, *messages, *headers; /* of the latest job */
    struct environment users;
    const char *kernels; /* to record from the start */
};

bool workspace_make(struct arena *arena, const char *root, struct workspace *workspace, struct error *err);

/* In the program's process, before it starts. It is work for arena_run(). */
bool workspace_enter(struct arena *arena, void *workspace, struct error *err);

/* The names of the records so far. */
text_list workspace_records(struct arena *arena, const struct workspace *workspace);

/* Grows with each module. */
uint64_t workspace_dump_size(struct arena *arena, const struct workspace *workspace);

struct event_log workspace_events(struct arena *arena, const struct workspace *workspace);

/* Empty if it cannot be read. */
struct span workspace_read(struct arena *arena, const char *path);

/* What the latest job said, without this directory's name. */
const char *workspace_messages(struct arena *arena, const struct workspace *workspace);

void workspace_offer(const struct workspace *workspace, struct edit *edit);
void workspace_withdraw(const struct workspace *workspace, struct edit *edit);

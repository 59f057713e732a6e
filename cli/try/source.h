/* The user's source: what can be told of it without a compiler, and when it has been saved. */
#pragma once

#include "base/table.h"
#include "rules/source.h"

struct watched_source {
    struct arena *arena;
    const char *path;
    LIST(struct source_file) files; /* itself, and its headers */
    struct table paths;
    int64_t changed_at; /* on the monotonic clock; 0 if all saves have been taken */
};

/*
 * Watches it and the headers that lie beside it. Gives its kernels as `record_kernels` takes them, since the program
 * may end before a compiler could tell. NULL if it cannot be read.
 */
const char *source_survey(struct watched_source *source, struct error *err);

/* One that has changed since that time counts as saved. `since` may be NULL. */
void source_watch(struct watched_source *source, const char *path, const struct timespec *since);

/* True once for each save, when its files have come to rest, or at once if there is no time to wait. */
bool source_was_saved(struct watched_source *source, bool waits);

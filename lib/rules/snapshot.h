/*
 * The rules that a configuration and its directory give. A snapshot never changes; refreshing makes a new one, which
 * shares the files that stayed the same.
 *
 * Changes are found by comparing time stamps, which works on network file systems and through swapped symbolic links.
 */
#pragma once

#include "rules/rules.h"
#include "rules/stored.h"

/* A file, the directory or the configuration, which could not be taken as it is now. */
struct delayed {
    const char *path; /* empty for the configuration, which has several */
    enum delay delay;
    int64_t since; /* on the monotonic clock */
    const char *text;
};

struct snapshot {
    struct arena arena;
    const struct config *config;
    struct rules rules;
    text_list warnings;   /* files and directories that could not be used */
    uint64_t fingerprint; /* differs when anything that could change a splice does */
    LIST(struct delayed) delayed;
    bool incomplete; /* one of those has no earlier version to stand in for it, so a strict load must fail */

    uint64_t serial; /* no other snapshot has it */
    _Atomic unsigned references;
    bool unsettled; /* something was so new when read that its time stamps could hide another change */
    struct stored_config *stored_config;
    struct source_file directory;
    LIST(struct stored_file *) files;
    struct table files_by_path;
};

/* Holds one reference. `previous` may be NULL. NULL if memory runs out. */
struct snapshot *snapshot_take_now(const struct environment *environment, const struct snapshot *previous,
                                   struct error *err);

/* Likewise, but it waits for writers, and puts what is still delayed then among the warnings. */
struct snapshot *snapshot_take(const struct environment *environment, const struct snapshot *previous,
                               struct error *err);

/* Whether it is being saved, and has not been for too long. */
bool delayed_is_worth_waiting_for(const struct delayed *delayed);

/* Whether a caller that began to wait at that time of the monotonic clock should take another. */
bool snapshot_awaits_writer(const struct snapshot *snapshot, int64_t waiting_since);

/* Its entry for that path, or NULL. `snapshot` may be NULL. */
const struct delayed *snapshot_find_delayed(const struct snapshot *snapshot, const char *path);

/* A cheap look that notices every change, except to a replacement that is overwritten in place. */
bool snapshot_directory_changed(const struct snapshot *snapshot);

/* Notices that too, at the cost of one system call for each file. */
bool snapshot_files_changed(const struct snapshot *snapshot);

struct snapshot *snapshot_retain(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

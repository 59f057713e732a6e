/*
 * The rules that a configuration and its directory give. A snapshot never changes; refreshing makes a new one, which
 * shares the files that stayed the same.
 *
 * Changes are found by comparing time stamps rather than through inotify. That needs no descriptor, which a host might
 * close, and works on network file systems and through swapped symbolic links.
 */
#pragma once

#include "rules/rules.h"

struct snapshot {
    struct arena arena;
    const struct config *config;
    struct rules rules;
    text_list warnings;   /* files and directories that could not be used */
    uint64_t fingerprint; /* differs when anything that could change a splice does */

    _Atomic unsigned references;
    bool unsettled; /* something was so new when read that its time stamps could hide another change */
    struct source_file directory;
    LIST(struct stored_file *) files;
    struct table files_by_name;
};

/* Holds one reference. `previous` may be NULL. NULL if memory runs out. */
struct snapshot *snapshot_take(const struct environment *environment, const struct snapshot *previous,
                               struct error *err);

/* One system call: sees files come, go and be renamed, but not one that is overwritten in place. */
bool snapshot_directory_changed(const struct snapshot *snapshot);

/* One system call for each file, and for each place where a configuration could be. */
bool snapshot_files_changed(const struct snapshot *snapshot);

struct snapshot *snapshot_retain(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

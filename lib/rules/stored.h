/* What was made of one replacement's file, or of the configuration's. Snapshots share it while its files stay. */
#pragma once

#include "rules/config.h"
#include "rules/replacement.h"

struct stored {
    _Atomic unsigned references;
    struct arena arena;
};

struct stored_file {
    struct stored stored;
    struct source_file source;
    struct replacement replacement;
    enum delay delay; /* if set, the replacement has only its name and its problem */
};

struct stored_config {
    struct stored stored;
    const struct config *config;
};

/* Each is held until `holder` is released. `earlier` may be NULL. */
struct stored_file *stored_file_read(struct arena *holder, const char *path, const struct stored_file *earlier);
struct stored_config *stored_config_read(struct arena *holder, const struct environment *environment,
                                         const struct stored_config *earlier, bool awaits_missing);

void stored_hold(struct arena *holder, struct stored *stored);

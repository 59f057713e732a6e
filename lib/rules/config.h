/* The configuration in force: the file's keys, overridden by the variables. */
#pragma once

#include "rules/options.h"
#include "rules/source.h"
#include "rules/template.h"

/* What the process was started with. The library reads no environment itself. */
struct environment {
    const char *variables[OPTIONS]; /* NULL if unset */
    const char *working_directory;
    const char *user_config_directory; /* or NULL */
};

/* Copies the variables from `lookup`, which is getenv or secure_getenv. */
struct environment environment_read(struct arena *arena, char *(*lookup)(const char *), const char *working_directory);

typedef LIST(const struct template *) template_list;

struct config {
    const char *path; /* NULL if there is no file */
    struct settings settings;
    LIST(struct template) templates;
    struct table templates_by_file;   /* replacement -> template_list */
    LIST(struct source_file) sources; /* also those that it would have been made from, had they existed */
    uint64_t hash;                    /* of the file's text and its references' time stamps */
    const char *problem;              /* if set, no replacement applies */
    enum delay delay; /* if set, the problem is a passing one, and the settings lack the file's: read it again */
};

/* Waits a little for a writer. It leaves out the cubins that templates are pinned to, and so needs no libelf. */
struct config *config_load(struct arena *arena, const struct environment *environment);

/*
 * With those cubins, and without waiting. `earlier` may be NULL. If `awaits_missing`, a file of it that has just gone
 * gives DELAY_MISSING.
 */
struct config *config_reload(struct arena *arena, const struct environment *environment, const struct config *earlier,
                             bool awaits_missing);

/* How long a file that has gone is expected back. */
#define LONGEST_WAIT_FOR_MISSING_NS MILLISECONDS(1000)

/* Adds the keys and templates of a file's text. */
bool config_parse(struct arena *arena, struct config *config, struct span text, struct error *err);

/* Whether any of its sources has changed. */
bool config_is_stale(const struct config *config);

/* The configuration in force: the file's keys, overridden by the variables. */
#pragma once

#include "rules/options.h"
#include "rules/template.h"

#include <sys/stat.h>

/* What the process was started with. The library reads no environment itself. */
struct environment {
    const char *variables[OPTIONS]; /* NULL if unset */
    const char *working_directory;
    const char *user_config_directory; /* or NULL */
};

/* Copies the variables from `lookup`, which is getenv or secure_getenv. */
struct environment environment_read(struct arena *arena, char *(*lookup)(const char *), const char *working_directory);

/* A file that the configuration was made from, or that would have been had it existed. */
struct source_file {
    const char *path;
    bool exists;
    struct stat status;
};

struct source_file source_file_look(const char *path);
bool source_file_changed(const struct source_file *source);

typedef LIST(const struct template *) template_list;

struct config {
    const char *path; /* NULL if there is no file */
    struct settings settings;
    LIST(struct template) templates;
    struct table templates_by_file; /* replacement -> template_list */
    LIST(struct source_file) sources;
    uint64_t hash;       /* of the file's text and its references' time stamps */
    const char *problem; /* if set, no replacement applies */
};

struct config *config_load(struct arena *arena, const struct environment *environment);

/* Reads the cubins that its templates are pinned to. Apart, because only this needs libelf. */
void config_load_references(struct arena *arena, struct config *config);

/* Adds the keys and templates of a file's text. */
bool config_parse(struct arena *arena, struct config *config, struct span text, struct error *err);

/* Whether any of its sources has changed. */
bool config_is_stale(const struct config *config);

/* A YAML document within our limits, and errors that name its lines. */
#pragma once

#include "base/arena.h"

#include <yaml.h>

struct yaml_file {
    struct arena *arena;
    const char *name;
    yaml_document_t *document;
    const yaml_node_t *root; /* NULL if it is empty */
    struct error *err;
    size_t *budget; /* for values still to be read */
};

bool yaml_file_parse(struct yaml_file *file, struct span text);

/* The value of a top-level key, as far as the text can be parsed; NULL if there is none. For files with errors. */
const char *yaml_file_salvage(struct arena *arena, struct span text, const char *key);

/* Sets "<file>:<line>: <text>". */
void yaml_file_error(const struct yaml_file *file, const yaml_node_t *node, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define yaml_invalid(file, node, ...) (yaml_file_error(file, node, __VA_ARGS__), false)

/* Nothing after the colon, or null. */
bool yaml_is_empty(const yaml_node_t *node);

/* NULL, with the error set, if the node is not one plain value. */
const char *yaml_text(const struct yaml_file *file, const yaml_node_t *node, const char *key);

typedef LIST(const yaml_node_t *) yaml_node_list;

/* The items of a list. A single value counts as a list of one. */
bool yaml_items(const struct yaml_file *file, const yaml_node_t *node, yaml_node_list *items);

/*
 * Finds the value of each of `keys` in a mapping, or NULL. Keys match in any case, and with `-` for `_`. An unknown or
 * repeated key is an error. NULL among `keys` is skipped.
 */
bool yaml_fields(const struct yaml_file *file, const yaml_node_t *mapping, const char *const *keys, size_t count,
                 const yaml_node_t **values);

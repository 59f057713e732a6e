/* Reading a manifest: the state, and the kinds of value that it holds. */
#pragma once

#include "manifest/manifest.h"
#include "rules/yaml_file.h"

struct manifest_reader {
    struct arena *arena;
    struct yaml_file file;
    const struct manifest_source *source;
    struct cubin *cubin;
    struct table labels; /* -> section id */
    bool *listed;        /* by symbol id */
};

/* Decimal, or hexadecimal with 0x. A NULL node gives 0. */
bool manifest_number(const struct manifest_reader *r, const yaml_node_t *node, uint64_t most, uint64_t *value);

/* A NULL node gives 0. */
bool manifest_section(const struct manifest_reader *r, const yaml_node_t *node, uint32_t *id);

/* A name's offset in a string table, to which it is added if it is new. `index` is from manifest_index_strings(). */
bool manifest_name(const struct manifest_reader *r, const yaml_node_t *name, const yaml_node_t *name_at, uint32_t table,
                   struct table *index, uint32_t *offset);

bool manifest_attributes(const struct manifest_reader *r, const yaml_node_t *node, struct buffer *records);

/* ---- symbols.c ---- */

bool manifest_symbols(struct manifest_reader *r, const yaml_node_t *node);

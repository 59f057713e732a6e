/* A hash table in an arena. Keys are borrowed, and all zeros is an empty table. */
#pragma once

#include "base/arena.h"

struct table {
    struct table_entry *entries;
};

/* NULL if the key is absent. */
void *table_get(const struct table *table, struct span key);

/* Where the key's value is kept, which starts as NULL for a new key. */
void **table_slot(struct arena *arena, struct table *table, struct span key);

/* For a table used as a set: true if the key was not there yet. */
bool table_add(struct arena *arena, struct table *table, struct span key);

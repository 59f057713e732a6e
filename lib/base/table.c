#include "base/table.h"

#include "base/hash.h"

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)hash_bytes(span_of(key, size)))
#define uthash_malloc(size) arena_alloc(arena, size)
#define uthash_free(memory, size)
#include <uthash.h>

struct table_entry {
    void *value;
    UT_hash_handle hh;
};

void *table_get(const struct table *table, struct span key)
{
    struct table_entry *entry;

    HASH_FIND(hh, table->entries, key.data, (unsigned)key.size, entry);
    return entry ? entry->value : NULL;
}

void **table_slot(struct arena *arena, struct table *table, struct span key)
{
    struct table_entry *entry;
    unsigned hash;

    HASH_VALUE(key.data, key.size, hash);
    HASH_FIND_BYHASHVALUE(hh, table->entries, key.data, (unsigned)key.size, hash, entry);
    if (!entry) {
        entry = ARENA_NEW(arena, struct table_entry, 1);
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->entries, key.data, (unsigned)key.size, hash, entry);
    }
    return &entry->value;
}

bool table_add(struct arena *arena, struct table *table, struct span key)
{
    void **slot = table_slot(arena, table, key);
    const bool added = !*slot;

    *slot = slot;
    return added;
}

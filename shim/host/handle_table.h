/* From the driver's handles to our records. Reading takes no lock; changes are made under LOCK_REGISTRY. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct handle_cell {
    const void *_Atomic handle;
    void *_Atomic record; /* NULL once removed; the cell is then free for another handle */
};

struct handle_cells {
    size_t mask;
    struct handle_cells *outgrown; /* kept, since a reader may still be in them */
    struct handle_cell cells[];
};

struct handle_table {
    struct handle_cells *_Atomic current;
    size_t records;
    _Atomic size_t longest_probe;
};

static inline size_t handle_hash(const void *handle)
{
    return (size_t)(((uintptr_t)handle * UINT64_C(0x9e3779b97f4a7c15)) >> 32);
}

static inline void *handle_table_get(struct handle_table *table, const void *handle)
{
    struct handle_cells *all = atomic_load_explicit(&table->current, memory_order_acquire);

    for (size_t probe = 0, start = handle_hash(handle); all && probe <= table->longest_probe; probe++) {
        struct handle_cell *cell = &all->cells[(start + probe) & all->mask];
        /* In this order: a cell that changes hands meanwhile shows its new handle before its new record. */
        void *record = atomic_load_explicit(&cell->record, memory_order_acquire);

        if (record && atomic_load_explicit(&cell->handle, memory_order_acquire) == handle)
            return record;
    }
    return NULL;
}

/* The handle must not be in the table. False if memory runs out. */
bool handle_table_put(struct handle_table *table, const void *handle, void *record);
void handle_table_remove(struct handle_table *table, const void *handle);

#include "host/handle_table.h"

#include <stdlib.h>

#define FIRST_CELL_COUNT 64u
#define CELLS_PER_RECORD 4u /* keeps probes short */

static void place(struct handle_table *table, struct handle_cells *all, const void *handle, void *record)
{
    size_t probe = 0;

    while (all->cells[(handle_hash(handle) + probe) & all->mask].record)
        probe++;
    if (probe > table->longest_probe)
        table->longest_probe = probe;

    struct handle_cell *cell = &all->cells[(handle_hash(handle) + probe) & all->mask];
    cell->handle = handle;
    cell->record = record;
}

static bool grow(struct handle_table *table)
{
    struct handle_cells *old = table->current;
    const size_t count = old ? 2 * (old->mask + 1) : FIRST_CELL_COUNT;
    struct handle_cells *wider = calloc(1, sizeof *wider + count * sizeof wider->cells[0]);

    if (!wider)
        return false;
    wider->mask = count - 1;
    wider->outgrown = old;
    for (size_t i = 0; old && i <= old->mask; i++)
        if (old->cells[i].record)
            place(table, wider, old->cells[i].handle, old->cells[i].record);
    table->current = wider;
    return true;
}

bool handle_table_put(struct handle_table *table, const void *handle, void *record)
{
    if ((!table->current || table->records * CELLS_PER_RECORD > table->current->mask) && !grow(table))
        return false;
    place(table, table->current, handle, record);
    table->records++;
    return true;
}

void handle_table_remove(struct handle_table *table, const void *handle)
{
    struct handle_cells *all = table->current;

    for (size_t probe = 0; all && probe <= table->longest_probe; probe++) {
        struct handle_cell *cell = &all->cells[(handle_hash(handle) + probe) & all->mask];

        if (cell->record && cell->handle == handle) {
            cell->record = NULL;
            table->records--;
        }
    }
}

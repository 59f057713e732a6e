#include "host/counters.h"

#include <stdbool.h>
#include <stdlib.h>

#define FIRST_CAPACITY 64u

/* A hash of 0 marks a free cell. */
static struct counter *cell_for(const struct counters *counters, uint64_t hash)
{
    size_t index = hash & (counters->capacity - 1);

    while (counters->cells[index].hash && counters->cells[index].hash != hash)
        index = (index + 1) & (counters->capacity - 1);
    return &counters->cells[index];
}

static bool grow(struct counters *counters)
{
    const size_t capacity = counters->capacity ? 2 * counters->capacity : FIRST_CAPACITY;
    const struct counters wider = {calloc(capacity, sizeof *wider.cells), counters->used, capacity};

    if (!wider.cells)
        return false;
    for (size_t i = 0; i < counters->capacity; i++)
        if (counters->cells[i].hash)
            *cell_for(&wider, counters->cells[i].hash) = counters->cells[i];
    free(counters->cells);
    *counters = wider;
    return true;
}

uint64_t counters_get(const struct counters *counters, uint64_t hash)
{
    return counters->used ? cell_for(counters, hash | !hash)->value : 0;
}

uint64_t *counters_slot(struct counters *counters, uint64_t hash)
{
    if (3 * counters->used >= 2 * counters->capacity && !grow(counters))
        return NULL;

    struct counter *cell = cell_for(counters, hash | !hash);
    counters->used += !cell->hash;
    cell->hash = hash | !hash;
    return &cell->value;
}

void counters_clear(struct counters *counters)
{
    free(counters->cells);
    *counters = (struct counters){0};
}

uint64_t counters_count_repeat(struct counters *counters, uint64_t hash, size_t most)
{
    if (counters->used >= most && !counters_get(counters, hash))
        counters_clear(counters);

    uint64_t *count = counters_slot(counters, hash);
    return count ? ++*count : 1;
}

/* A number for each hash, in a table that grows. All zeros is an empty one. The caller does the locking. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct counter {
    uint64_t hash, value;
};

struct counters {
    struct counter *cells;
    size_t used, capacity;
};

/* 0 if it has none. */
uint64_t counters_get(const struct counters *counters, uint64_t hash);

/* A new one starts at 0. It is valid until the next call; NULL if memory runs out. */
uint64_t *counters_slot(struct counters *counters, uint64_t hash);

void counters_clear(struct counters *counters);

/* Adds 1 and gives the count. For telling of repeats: past `most` hashes, or without memory, all start again. */
uint64_t counters_count_repeat(struct counters *counters, uint64_t hash, size_t most);

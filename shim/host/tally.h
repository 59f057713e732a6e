/* A number for each hash, in fixed memory and without a lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tally_cell {
    _Atomic uint64_t hash;
    _Atomic uint64_t value;
};

/* The hash's cell among `count`, which is a power of two. NULL if it has none, and `claim` is not set or all near are
 * taken. */
struct tally_cell *tally_find(struct tally_cell *cells, size_t count, uint64_t hash, bool claim);

#define TALLY_FIND(cells, hash, claim) tally_find(cells, sizeof(cells) / sizeof((cells)[0]), hash, claim)

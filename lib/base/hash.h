/* XXH3-64. Users store these as code hashes and in the names of dumped files, so the function can never change. */
#pragma once

#include "base/span.h"

#include <inttypes.h>
#include <xxhash.h>

#define HASH_FORMAT "%016" PRIx64
#define HASH_DIGITS 16

static inline uint64_t hash_bytes(struct span bytes)
{
    return XXH3_64bits(bytes.data, bytes.size);
}

/* Folds more bytes into a running hash. */
static inline uint64_t hash_more(uint64_t hash, struct span bytes)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, hash);
}

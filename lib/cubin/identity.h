/*
 * What tells one body of a function from another. Its code hash covers only .text, which reads the same for kernels
 * that differ in a string, a literal, a table, a variable or a callee; the reach hash covers those.
 */
#pragma once

#include "cubin/cubin.h"

struct identity {
    uint64_t code;  /* as function_code_hash() */
    uint64_t reach; /* 0 if only the code is known */
};

typedef LIST(struct identity) identity_list;

/* Start with {arena, cubin}. The rest is read from the cubin when it is first needed, and serves all its functions. */
struct identifier {
    struct arena *arena;
    const struct cubin *cubin;
    struct bank_index *banks;
};

/* It decodes every instruction that the function can reach, so compare names and code hashes first. */
struct identity function_identity(struct identifier *identifier, uint32_t function);

/* Of a variable's name, size and initialiser, and of all that this points to. */
uint64_t variable_identity(struct identifier *identifier, uint32_t symbol);

/* Whether the function has that code and, if `wanted` says, that reach. */
bool function_has_identity(struct identifier *identifier, uint32_t function, struct identity wanted);

/* Of its kernels' names, which tells a module from another source file's. Never 0. */
uint64_t cubin_kernels_hash(struct arena *arena, const struct cubin *cubin);

/* "CODE-REACH", or "CODE" alone: 16 hexadecimal digits each. Parsing also takes a leading 0x. */
const char *identity_text(struct arena *arena, struct identity identity);
bool identity_parse(const char *text, struct identity *identity);

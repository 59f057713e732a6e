/*
 * A handle is what a person types for one kernel of a profile: the start of its code hash, as in `3fa91c2e`. Where
 * that would not be enough, the start of its pin's second half follows a dash, and a hash of its name follows a dot.
 * Whole code hashes and pins are handles too.
 */
#pragma once

#include "cubin/identity.h"

#define HANDLE_DIGITS 8u
#define FEWEST_HANDLE_DIGITS 6u

struct hash_prefix {
    uint64_t hash;
    unsigned digits; /* that count, from the left; 0 for none */
};

struct handle {
    struct hash_prefix code, reach, name;
};

/* The least that tells two hashes apart, but no less than HANDLE_DIGITS. */
unsigned handle_digits_between(uint64_t a, uint64_t b);

struct hash_prefix handle_name_part(struct arena *arena, const char *name);

const char *handle_text(struct arena *arena, const struct handle *handle);
bool handle_parse(const char *text, struct handle *handle);

/* `found` is the whole of what the handle gives the start of. */
bool handle_selects(const struct handle *handle, struct identifier *identifier, uint32_t function,
                    struct identity *found);

/* Reads a zip archive, such as a wheel, in memory. A member's name is only ever shown, and never opened. */
#pragma once

#include "base/arena.h"

struct zip_member {
    const char *name;
    struct span stored;
    uint64_t size; /* unpacked */
    uint32_t checksum;
    uint16_t method;
    bool encrypted;
};

typedef LIST(struct zip_member) zip_member_list;

bool is_zip(struct span bytes);
bool zip_list(struct arena *arena, struct span archive, zip_member_list *members, struct error *err);

/* Its first `most` bytes, or all if it has no more. Of a damaged member it gives what can be had. */
bool zip_unpack(struct arena *arena, const struct zip_member *member, size_t most, struct span *contents,
                struct error *err);

/* Whether these are all of its bytes, by its size and checksum. */
bool zip_is_intact(const struct zip_member *member, struct span contents);

/* The unwind records of .debug_frame, and the function that each describes. */
#pragma once

#include "cubin/cubin.h"

/* A CIE and the FDEs after it. NVIDIA's tools give each function, and each copy inside one, a record of its own. */
struct frame_record {
    uint64_t start, end;
    uint32_t owner; /* function id */
    bool wanted;
    struct frame_record *next; /* of the same function */
    uint64_t shift;            /* from its old offset to its new */
};

struct frames {
    const struct cubin *cubin;
    uint32_t section;
    bool for_linker; /* its records go into a relocatable cubin */
    LIST(struct frame_record) records;
    size_t last_found; /* relocations mostly come in order, forwards or backwards */
};

/* Start with `cubin` and `section`. False if the records are not understood. */
bool frames_read(struct arena *arena, struct frames *frames);

/* The one that holds the 8 bytes at `offset`. Once they are read, there is one for each relocation. */
struct frame_record *frames_record_at(struct frames *frames, uint64_t offset);

/* Appends it without its relocations, and sets its `wanted` and `shift`. */
void frames_copy_record(struct arena *arena, const struct frames *frames, struct frame_record *record,
                        struct buffer *into);

/* One recorded launch: the shim writes these, and `replay` reads them. docs/files.md describes the format. */
#pragma once

#include "timing/results.h"

#define RECORD_FORMAT_VERSION 1
#define RECORD_ENDING ".json"
#define RECORD_CODE_DIRECTORY "code" /* a dump */
#define RECORD_BLOCK_DIRECTORY "blocks"

/* Memory is stored in blocks of this size, counted from the start of its region. */
#define RECORD_BLOCK_BYTES ((size_t)256 << 10)

/* XXH3-128 of the contents. */
struct block_id {
    uint64_t high, low;
};

/* An allocation, a part of one, or a variable of the kernel's module. */
struct record_region {
    uint64_t address, size;
    const char *variable; /* or NULL */
    struct block_id *before, *after;
};

/* A place at which the launch enters memory, and by which a difference is named. */
struct record_pointer {
    uint64_t address;
    const char *source; /* "2" for that parameter, "2.16" for a pointer at that byte of it, or a variable's name */
    bool indirect;      /* it was found in the memory that the source points to */
};

struct record_attribute {
    uint32_t id; /* a CUfunction_attribute */
    int32_t value;
};

typedef LIST(struct record_region) region_list;
typedef LIST(struct record_pointer) pointer_list;

struct record {
    const char *function;
    uint64_t cubin; /* its hash, which names its file */
    unsigned sm;
    uint64_t launch; /* from 1, among the kernel's launches of that shape */
    uint64_t took_us;
    bool in_graph, cooperative;
    bool partial; /* some memory that it may reach was left out, to stay within the budget */
    struct launch_shape shape;
    uint32_t cluster[3]; /* zeros unless the launch gives it */
    LIST(struct record_attribute) attributes;
    struct span parameters; /* as they lie in the kernel's bank */
    region_list regions;    /* by address; none overlap */
    pointer_list pointers;
};

static inline size_t region_blocks(const struct record_region *region)
{
    return (size_t)((region->size + RECORD_BLOCK_BYTES - 1) / RECORD_BLOCK_BYTES);
}

static inline size_t region_block_size(const struct record_region *region, size_t block)
{
    return (size_t)min64(region->size - block * RECORD_BLOCK_BYTES, RECORD_BLOCK_BYTES);
}

static inline bool region_changed(const struct record_region *region)
{
    return memcmp(region->before, region->after, region_blocks(region) * sizeof *region->before) != 0;
}

static inline bool block_id_equal(struct block_id a, struct block_id b)
{
    return a.high == b.high && a.low == b.low;
}

struct block_id block_id_of(struct span contents);
const char *block_id_text(struct arena *arena, struct block_id id);

/* Reads a block of the records in `directory`, and checks it. */
bool block_read(struct arena *arena, const char *directory, struct block_id id, size_t size, struct span *contents,
                struct error *err);

const char *record_text(struct arena *arena, const struct record *record);

/* Everything is checked, so other code may trust the result. */
bool record_parse(struct arena *arena, struct span text, struct record *record, struct error *err);

/* Of a record's object that lacks its `check`. It does not depend on how the file is laid out. */
uint64_t record_checksum(struct json object);

/* Names the empty file which says that a replacement was right for that kernel and shape. */
uint64_t record_pass(uint64_t file_hash, const char *function, const struct launch_shape *shape);

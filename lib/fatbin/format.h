/* The fatbin container. docs/format.md gives the evidence. */
#pragma once

#include <stdint.h>

#define FATBIN_MAGIC 0xba55ed50u
#define WRAPPER_MAGIC 0x466243b1u
#define TILE_IR_MAGIC "\x7fTileIR" /* with its NUL */

enum {
    WRAPPER_LINKED = 2, /* its version */
    FATBIN_VERSION = 1,
    FATBIN_ALIGNMENT = 8,
    ENTRY_VERSION = 0x0101,
    ENTRY_CUBIN_MAJOR = 1,

    ENTRY_FLAG_64_BIT = 0x1,
    ENTRY_FLAG_LINUX = 0x10,
    ENTRY_FLAG_LZ4 = 0x2000,
    ENTRY_FLAG_ZSTD = 0x8000,
    ENTRY_FLAG_OPAQUE = 0x10000, /* not plain LZ4 or zstd */
    ENTRY_FLAG_ARCH_SPECIFIC = 0x100000,
    ENTRY_FLAG_FAMILY = 0x200000,
    ENTRY_FLAG_MERCURY = 0x1000000,
};

enum entry_kind { ENTRY_PTX = 1, ENTRY_CUBIN = 2, ENTRY_LTO = 8, ENTRY_TILE_IR = 0x80 };

/* What the CUDA runtime passes to the driver. */
struct fatbin_wrapper {
    uint32_t magic;
    uint32_t version;
    const void *fatbin;
    const void *extra; /* a file name, or the fatbins that were linked into this one */
};

struct fatbin_header {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t entries_size;
};

struct entry_header {
    uint16_t kind;
    uint16_t version;
    uint32_t header_size;
    uint64_t stored_size;     /* with padding */
    uint32_t compressed_size; /* 0 if raw */
    uint32_t options_at;      /* of a struct entry_options, from the entry's start; 0 if none */
    uint16_t minor, major;
    uint32_t sm;
    uint32_t identifier_at, identifier_size;
    uint64_t flags;
    uint64_t reserved;
    uint64_t unpacked_size; /* 0 if raw */
};

/* For a Mercury cubin, a NUL stands at `at`, and after it a copy of its .nv.compat, of `size` bytes. */
struct entry_options {
    uint32_t at, size;
};

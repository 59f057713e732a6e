/* What a load call is given: a fatbin, or a bare cubin or PTX text, which count as an image of one entry. */
#pragma once

#include "base/arena.h"
#include "cubin/arch.h"
#include "fatbin/format.h"

enum image_kind { IMAGE_UNKNOWN, IMAGE_CUBIN, IMAGE_FATBIN, IMAGE_PTX };

struct entry {
    struct entry_header header; /* kind only, for a bare image */
    struct arch arch;
    struct span record; /* header and payload, as stored */
    struct span payload;
};

struct image {
    enum image_kind kind;
    struct span bytes;
    LIST(struct entry) entries;

    /* What a running program adds to that. */
    bool ptx_forced;          /* by CUDA_FORCE_PTX_JIT */
    LIST(struct image) parts; /* the relocatable fatbins that were linked into it, from a wrapper of version 2 */
};

typedef LIST(const struct entry *) entry_list;

/* A bare cubin loads all the same. */
static inline bool image_ignores_cubins(const struct image *image)
{
    return image->ptx_forced && image->kind == IMAGE_FATBIN;
}

#define FOR_EACH_ENTRY(entry, image)                         \
    for (const struct entry *entry = (image)->entries.items; \
         entry && entry < (image)->entries.items + (image)->entries.count; entry++)

enum image_kind image_classify(struct span bytes);

/* Bytecode of CUDA's tile language, outside a fatbin. */
bool is_tile_ir(struct span bytes);

/* "sm_90" for a cubin, and else such as "sm_75 PTX" or "sm_80 Tile IR". */
const char *entry_form(struct arena *arena, const struct entry *entry);

/* Reads the headers only. */
bool image_open(struct arena *arena, struct span bytes, struct image *image, struct error *err);

/* The entry that the device would run: its closest cubin, or else its closest PTX. NULL if there is none. */
const struct entry *image_entry_for_device(const struct image *image, unsigned device_sm);

/* What the driver runs on a device: a cubin entry, a PTX entry that it compiles, or without an entry, what it links. */
struct device_code {
    const struct entry *entry;
    entry_list sources; /* that it compiles or links */
};

/* All zeros if there is nothing. */
struct device_code image_code_for_device(struct arena *arena, const struct image *image, unsigned device_sm);

/* The options for ptxas that nvcc stored with a PTX entry, or an empty text. */
const char *entry_ptx_options(struct arena *arena, const struct entry *entry);

/* The copy of a Mercury cubin's .nv.compat in its entry's header. It has not been checked. */
struct span entry_compat_records(const struct entry *entry);

/* The cubin, or the PTX without its NULs. */
bool entry_unpack(struct arena *arena, const struct entry *entry, struct span *contents, struct error *err);

/* At least the start of the contents, unpacked until `enough` says so. */
bool entry_unpack_start(struct arena *arena, const struct entry *entry, bool (*enough)(struct span start),
                        struct span *start, struct error *err);

/* A new cubin for an entry. One for a PTX entry is added beside it, and one for no entry at the end. */
struct entry_change {
    const struct entry *entry;
    struct span cubin;
};

typedef LIST(struct entry_change) change_list;

/* Other entries keep their bytes. A bare image, or one whose cubins the driver ignores, becomes the one new cubin. */
bool image_rewrite(struct arena *arena, const struct image *image, const change_list *changes, struct span *bytes,
                   struct error *err);

/* A new fatbin of these cubins. */
bool fatbin_from_cubins(struct arena *arena, const struct span *cubins, size_t count, struct span *bytes,
                        struct error *err);

/* Takes the next whole fatbin off `rest`, which is any file: NVIDIA's libraries keep them in many sections. */
bool fatbin_find_next(struct arena *arena, struct span *rest, struct image *image);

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
};

#define FOR_EACH_ENTRY(entry, image)                         \
    for (const struct entry *entry = (image)->entries.items; \
         entry && entry < (image)->entries.items + (image)->entries.count; entry++)

enum image_kind image_classify(struct span bytes);

/* Reads the headers only. */
bool image_open(struct arena *arena, struct span bytes, struct image *image, struct error *err);

/* The entry that the device would run: its closest cubin, or else its closest PTX. NULL if there is none. */
const struct entry *image_entry_for_device(const struct image *image, unsigned device_sm);

/* The cubin, or the PTX without its NULs. */
bool entry_unpack(struct arena *arena, const struct entry *entry, struct span *contents, struct error *err);

/* At least the start of the contents, unpacked until `enough` says so. */
bool entry_unpack_start(struct arena *arena, const struct entry *entry, bool (*enough)(struct span start),
                        struct span *start, struct error *err);

/* A new cubin for an entry. One for a PTX entry is added beside it. */
struct entry_change {
    const struct entry *entry;
    struct span cubin;
};

typedef LIST(struct entry_change) change_list;

/* Other entries keep their bytes. A bare image becomes the one cubin that it is changed to. */
bool image_rewrite(struct arena *arena, const struct image *image, const change_list *changes, struct span *bytes,
                   struct error *err);

/* A new fatbin of these cubins. */
bool fatbin_from_cubins(struct arena *arena, const struct span *cubins, size_t count, struct span *bytes,
                        struct error *err);

/* Takes the next whole fatbin off `rest`, which is any file: NVIDIA's libraries keep them in many sections. */
bool fatbin_find_next(struct arena *arena, struct span *rest, struct image *image);

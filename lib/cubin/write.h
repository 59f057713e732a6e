/* From the graph back to a file. libelf's writer is no use here: it moves aliases and rejects the old ABI. */
#pragma once

#include "cubin/cubin.h"

#define MOST_SEGMENTS 6

struct layout {
    uint32_t *order;  /* section index -> id */
    uint32_t *stored; /* turn in the file -> id; mostly the same as `order` */
    uint32_t *index;  /* section id -> index, 0 if removed */
    uint64_t *offset; /* by section id */
    uint32_t count;
    uint64_t section_table;
    uint64_t segment_table;
    Elf64_Phdr segments[MOST_SEGMENTS];
    uint16_t segment_count;
    size_t size;
};

/* A section's size as written. */
uint64_t layout_section_size(const struct cubin *cubin, const struct section *section);

bool cubin_lay_out(struct arena *arena, const struct cubin *cubin, struct layout *layout, struct error *err);

/* Fills `layout->size` bytes. */
void cubin_emit(const struct cubin *cubin, const struct layout *layout, uint8_t *file);

bool cubin_write(struct arena *arena, const struct cubin *cubin, struct span *image, struct error *err);

/* Writes and reads it, and indexes its names: a graph that has been changed can be a splice's target again. */
struct cubin *cubin_reread(struct arena *arena, const struct cubin *cubin, struct error *err);

/* Writes it as plain SASS, which runs on the exact architecture only. `cubin` does not change. */
bool cubin_write_without_mercury(struct arena *arena, const struct cubin *cubin, struct span *image, struct error *err);

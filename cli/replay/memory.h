/*
 * A record's memory on the GPU, and states of it on the host. Only the granules that hold a region are mapped, so a
 * stray access elsewhere faults. The rest of them is filled with noise, so a stray write there shows.
 */
#pragma once

#include "record/record.h"

#define PAGE_BYTES RECORD_BLOCK_BYTES

/* States share the pages in which they agree, so most are told equal by their pointers. */
struct state {
    const uint8_t **pages; /* NULL for no state */
};

struct segment {
    uint64_t start, end;
    size_t first_page;
};

struct memory {
    LIST(struct segment) segments;
    size_t page_count;
    struct state on_gpu;
};

/* The part of a range that lies in one page. */
struct stretch {
    uint64_t address;
    size_t size, page;
};

struct stretch memory_stretch(const struct memory *memory, uint64_t address, uint64_t end);

#define FOR_EACH_STRETCH(s, memory, start, end)                         \
    for (struct stretch s = memory_stretch(memory, start, end); s.size; \
         s = memory_stretch(memory, s.address + s.size, end))

static inline const uint8_t *state_at(struct state state, struct stretch stretch)
{
    return state.pages[stretch.page] + stretch.address % PAGE_BYTES;
}

static inline bool states_agree(struct state a, struct state b, struct stretch s)
{
    return a.pages[s.page] == b.pages[s.page] || memcmp(state_at(a, s), state_at(b, s), s.size) == 0;
}

void memory_lay_out(struct arena *arena, const struct record *record, struct memory *memory);

/* It is unmapped with the arena. */
bool memory_map(struct arena *arena, struct memory *memory, struct error *err);

/* As they were recorded. */
bool states_read(struct arena *arena, const struct memory *memory, const char *directory, const struct record *record,
                 struct state *before, struct state *after, struct error *err);

struct state state_copy(struct arena *arena, const struct memory *memory, struct state state);

/* For a copy of `base`, whose pages stay as they are. */
uint8_t *state_edit(struct arena *arena, struct state state, struct state base, struct stretch stretch);

/* Copies only the pages that differ. The state must last until the next call of this or of memory_get(). */
bool memory_put(struct memory *memory, struct state state, struct error *err);

/* Copies a range regardless. memory_get() has to follow before the next memory_put(). */
bool memory_put_range(const struct memory *memory, struct state state, uint64_t start, uint64_t end, struct error *err);

/* After a failure, when it is not known what the GPU has. */
static inline void memory_forget(struct memory *memory)
{
    memset((void *)memory->on_gpu.pages, 0, memory->page_count * sizeof *memory->on_gpu.pages);
}

/* What the GPU has now. It shares pages with `likely`, or with what was put. */
bool memory_get(struct arena *arena, struct memory *memory, struct state likely, struct state *state,
                struct error *err);

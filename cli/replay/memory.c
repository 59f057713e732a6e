#include "replay/memory.h"

#include "base/table.h"
#include "replay/gpu.h"
#include "timing/draw.h"

#define GRANULE_BYTES (UINT64_C(2) << 20)
#define PAGES_IN_A_COPY 32u

struct stretch memory_stretch(const struct memory *memory, uint64_t address, uint64_t end)
{
    size_t low = 0, high = memory->segments.count;

    if (address >= end)
        return (struct stretch){0};
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;

        *(memory->segments.items[middle].start <= address ? &low : &high) = middle;
    }

    const struct segment *segment = &memory->segments.items[low];
    return (struct stretch){address, min64(end - address, PAGE_BYTES - address % PAGE_BYTES),
                            segment->first_page + (address - segment->start) / PAGE_BYTES};
}

static void unmap(void *object)
{
    const struct segment *segment = object;

    if (segment->end)
        gpu.cuMemUnmap(segment->start, segment->end - segment->start);
}

static bool map_segment(struct arena *arena, const struct segment *segment, struct error *err)
{
    const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.device};
    const CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    const CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    struct segment *mapped = arena_defer(arena, unmap, sizeof *mapped);
    const size_t size = segment->end - segment->start;
    CUmemGenericAllocationHandle handle;

    if (!gpu_accepts(gpu.cuMemCreate(&handle, size, &kind, 0), "the allocation of its memory", err))
        return false;

    const CUresult result = gpu.cuMemMap(segment->start, size, 0, handle, 0);
    gpu.cuMemRelease(handle);
    if (result == CUDA_SUCCESS)
        *mapped = *segment;
    return gpu_accepts(result ? result : gpu.cuMemSetAccess(segment->start, size, &access, 1),
                       "the mapping of its memory", err);
}

void memory_lay_out(struct arena *arena, const struct record *record, struct memory *memory)
{
    *memory = (struct memory){0};
    for (size_t i = 0; i < record->regions.count; i++) {
        const struct record_region *region = &record->regions.items[i];
        const struct segment wanted = {region->address / GRANULE_BYTES * GRANULE_BYTES,
                                       .end = align_up(region->address + region->size, GRANULE_BYTES)};
        struct segment *last = memory->segments.count ? &memory->segments.items[memory->segments.count - 1] : NULL;

        if (last && wanted.start <= last->end)
            last->end = wanted.end;
        else
            LIST_PUSH(arena, memory->segments, wanted);
    }
    for (size_t i = 0; i < memory->segments.count; i++) {
        struct segment *segment = &memory->segments.items[i];

        segment->first_page = memory->page_count;
        memory->page_count += (segment->end - segment->start) / PAGE_BYTES;
    }
}

bool memory_map(struct arena *arena, struct memory *memory, struct error *err)
{
    for (size_t i = 0; i < memory->segments.count; i++)
        if (!map_segment(arena, &memory->segments.items[i], err))
            return false;
    memory->on_gpu.pages = ARENA_NEW(arena, const uint8_t *, memory->page_count);
    return true;
}

struct state state_copy(struct arena *arena, const struct memory *memory, struct state state)
{
    return (struct state){arena_copy(arena, span_of(state.pages, memory->page_count * sizeof *state.pages))};
}

/* It differs from place to place, or a stray copy of one part of it to another would not show. */
static const uint8_t *noise_page(struct arena *arena, size_t page)
{
    uint8_t *bytes = arena_alloc(arena, PAGE_BYTES);

    for (size_t at = 0; at < PAGE_BYTES; at += sizeof(uint64_t))
        store64(bytes + at, draw_bits(page * PAGE_BYTES, at));
    return bytes;
}

uint8_t *state_edit(struct arena *arena, struct state state, struct state base, struct stretch stretch)
{
    const uint8_t **page = &state.pages[stretch.page];

    if (!*page)
        *page = noise_page(arena, stretch.page);
    else if (*page == base.pages[stretch.page])
        *page = arena_copy(arena, span_of(*page, PAGE_BYTES));
    return (uint8_t *)state_at(state, stretch);
}

struct reading {
    struct arena *arena;
    const struct memory *memory;
    const char *directory;
    struct table pages; /* whole ones, by their block's id */
};

static bool read_block(struct reading *r, const struct record_region *region, size_t block, const struct block_id *id,
                       struct state state, struct state base, struct error *err)
{
    const uint64_t start = region->address + block * RECORD_BLOCK_BYTES, size = region_block_size(region, block);
    const struct stretch first = memory_stretch(r->memory, start, start + size);
    struct span contents;

    if (first.size == PAGE_BYTES) {
        void **known = table_slot(r->arena, &r->pages, span_of(id, sizeof *id));

        if (!*known && block_read(r->arena, r->directory, *id, size, &contents, err))
            *known = (void *)contents.data;
        return (state.pages[first.page] = *known);
    }

    struct arena *scratch = arena_child(r->arena);
    if (!block_read(scratch, r->directory, *id, size, &contents, err))
        return false;
    FOR_EACH_STRETCH (s, r->memory, start, start + size)
        memcpy(state_edit(r->arena, state, base, s), contents.data + (s.address - start), s.size);
    arena_release(scratch);
    return true;
}

bool states_read(struct arena *arena, const struct memory *memory, const char *directory, const struct record *record,
                 struct state *before, struct state *after, struct error *err)
{
    const struct state none = {ARENA_NEW(arena, const uint8_t *, memory->page_count)};
    const struct record_region *regions = record->regions.items;
    struct reading r = {arena, memory, .directory = directory};

    *before = state_copy(arena, memory, none);
    for (size_t i = 0; i < record->regions.count; i++)
        for (size_t block = 0; block < region_blocks(&regions[i]); block++)
            if (!read_block(&r, &regions[i], block, &regions[i].before[block], *before, none, err))
                return false;
    for (size_t page = 0; page < memory->page_count; page++)
        before->pages[page] = before->pages[page] ? before->pages[page] : noise_page(arena, page);
    *after = state_copy(arena, memory, *before);
    for (size_t i = 0; i < record->regions.count; i++)
        for (size_t block = 0; block < region_blocks(&regions[i]); block++)
            if (!block_id_equal(regions[i].before[block], regions[i].after[block]) &&
                !read_block(&r, &regions[i], block, &regions[i].after[block], *after, *before, err))
                return false;
    return true;
}

static bool upload(struct state state, struct stretch s, struct error *err)
{
    return gpu_accepts(gpu.cuMemcpyHtoDAsync_v2(s.address, state_at(state, s), s.size, gpu.stream), "a copy to the GPU",
                       err);
}

bool memory_put(struct memory *memory, struct state state, struct error *err)
{
    for (size_t i = 0; i < memory->segments.count; i++)
        FOR_EACH_STRETCH (s, memory, memory->segments.items[i].start, memory->segments.items[i].end) {
            if (memory->on_gpu.pages[s.page] != state.pages[s.page] && !upload(state, s, err))
                return false;
            memory->on_gpu.pages[s.page] = state.pages[s.page];
        }
    return true;
}

bool memory_put_range(const struct memory *memory, struct state state, uint64_t start, uint64_t end, struct error *err)
{
    FOR_EACH_STRETCH (s, memory, start, end)
        if (!upload(state, s, err))
            return false;
    return true;
}

static const uint8_t *keep_page(struct arena *arena, const uint8_t *bytes, const uint8_t *likely, const uint8_t *put)
{
    return memcmp(bytes, likely, PAGE_BYTES) == 0                 ? likely
           : put != likely && memcmp(bytes, put, PAGE_BYTES) == 0 ? put
                                                                  : arena_copy(arena, span_of(bytes, PAGE_BYTES));
}

bool memory_get(struct arena *arena, struct memory *memory, struct state likely, struct state *state, struct error *err)
{
    static uint8_t *pinned;
    const uint8_t **pages = memory->on_gpu.pages;

    if (!pinned && !gpu_accepts(gpu.cuMemHostAlloc((void **)&pinned, PAGES_IN_A_COPY * PAGE_BYTES, 0),
                                "the allocation of pinned memory", err))
        return false;
    for (const struct segment *g = memory->segments.items; g && g < memory->segments.items + memory->segments.count;
         g++)
        FOR_EACH_STRETCH (s, memory, g->start, g->end) {
            const size_t turn = (s.page - g->first_page) % PAGES_IN_A_COPY, left = g->end - s.address;

            if (!turn && !(gpu_accepts(gpu.cuMemcpyDtoHAsync_v2(pinned, s.address,
                                                                min64(left, PAGES_IN_A_COPY * PAGE_BYTES), gpu.stream),
                                       "a copy from the GPU", err) &&
                           gpu_finish(err)))
                return false;
            pages[s.page] = keep_page(arena, pinned + turn * PAGE_BYTES, likely.pages[s.page], pages[s.page]);
        }
    *state = state_copy(arena, memory, memory->on_gpu);
    return true;
}

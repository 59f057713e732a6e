#include "replay/addresses.h"

#include "replay/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The driver ignores a wish for an address that is less aligned. */
#define WINDOW_ALIGNMENT (UINT64_C(32) << 20)
#define POST_BYTES (UINT64_C(64) << 10) /* a page on any machine */

static int compare_starts(const void *a, const void *b)
{
    const uint64_t first = ((const struct window *)a)->start, second = ((const struct window *)b)->start;

    return (first > second) - (first < second);
}

static window_list find_windows(const struct replay *replay)
{
    window_list all = {0}, merged = {0};

    for (size_t i = 0; i < replay->records.count; i++) {
        const region_list *regions = &replay->records.items[i].record.regions;

        for (const struct record_region *r = regions->items; r && r < regions->items + regions->count; r++)
            LIST_PUSH(replay->arena, all,
                      (struct window){r->address / WINDOW_ALIGNMENT * WINDOW_ALIGNMENT,
                                      .end = align_up(r->address + r->size, WINDOW_ALIGNMENT)});
    }
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, compare_starts);
    for (size_t i = 0; i < all.count; i++) {
        struct window *last = merged.count ? &merged.items[merged.count - 1] : NULL;

        if (last && all.items[i].start <= last->end)
            last->end = max64(last->end, all.items[i].end);
        else
            LIST_PUSH(replay->arena, merged, all.items[i]);
    }
    return merged;
}

static bool hold(uint64_t start, uint64_t size)
{
    return mmap((void *)start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1,
                0) == (void *)start;
}

/* The posts at both ends stay, so that the gigabytes which the driver takes at its start cannot fall across one. */
window_list addresses_hold(const struct replay *replay)
{
    const window_list windows = find_windows(replay);

    for (struct window *w = windows.items; w && w < windows.items + windows.count; w++) {
        w->held = hold(w->start, w->end - w->start);
        hold(w->start - POST_BYTES, POST_BYTES);
        hold(w->end, POST_BYTES);
    }
    return windows;
}

void addresses_let_go(const window_list *windows)
{
    for (const struct window *w = windows->items; w && w < windows->items + windows->count; w++)
        if (w->held)
            munmap((void *)w->start, w->end - w->start);
}

void addresses_reserve(const window_list *windows)
{
    for (struct window *w = windows->items; w && w < windows->items + windows->count; w++) {
        CUdeviceptr got = 0;

        w->reserved =
            gpu.cuMemAddressReserve(&got, w->end - w->start, 0, w->start, 0) == CUDA_SUCCESS && got == w->start;
    }
}

bool addresses_check(const window_list *windows, const struct record *record, struct error *err)
{
    const struct window *w = windows->items;

    for (size_t i = 0; i < record->regions.count; i++) {
        while (w->end <= record->regions.items[i].address)
            w++;
        if (!w->reserved)
            return refuse(err,
                          "its memory lay at 0x%" PRIx64 ", which this process cannot have; another run may, on a "
                          "machine of the same kind",
                          record->regions.items[i].address);
    }
    return true;
}

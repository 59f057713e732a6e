#include "base/large_pages.h"

#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
/* From this size on, glibc gives a block a mapping of its own, so the advice ends with it. */
#define LEAST_ADVISED_BYTES ((size_t)32 << 20)

static void *allocate(void *context, size_t size)
{
    uint8_t *block = malloc(size);

    (void)context;
    if (block && size >= LEAST_ADVISED_BYTES) {
        const size_t skipped = align_up((uintptr_t)block, HUGE_PAGE_BYTES) - (uintptr_t)block;

        madvise(block + skipped, (size - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    }
    return block;
}

static void release(void *context, void *block)
{
    (void)context;
    free(block);
}

struct arena *arena_child_for_images(struct arena *parent)
{
    struct arena *child = arena_child(parent);

    if (!child->allocator.allocate)
        child->allocator = (struct allocator){.allocate = allocate, .release = release};
    return child;
}

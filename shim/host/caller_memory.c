#include "host/caller_memory.h"

#include "base/limits.h"
#include "cubin/cubin.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Where the call is filtered out or not emulated, the memory counts as readable. */
static bool copy_faults(void *into, const void *from, size_t size)
{
    const struct iovec local = {into, size}, remote = {(void *)from, size};
    const ssize_t copied = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);

    if (copied < 0 && errno != EFAULT) {
        memcpy(into, from, size);
        return false;
    }
    return copied != (ssize_t)size;
}

/*
 * The kernel reads the new signal mask before it finds that there is no such operation. That is a quarter of the cost
 * of copy_faults(), and every load asks twice.
 */
static bool is_readable(const void *pointer)
{
    const uintptr_t word = (uintptr_t)pointer & ~(sizeof(uint64_t) - 1);
    const int no_operation = -1;

    return word && !(syscall(SYS_rt_sigprocmask, no_operation, word, NULL, sizeof(uint64_t)) != 0 && errno == EFAULT);
}

/* What is known to be readable so far. */
struct window {
    const uint8_t *start;
    uint64_t size;
    const char *past_limit; /* why it was not widened, if a limit is the reason */
};

_Static_assert(LIMIT_IMAGE_BYTES == 1024 << 20 && LIMIT_SECTIONS == 1048576, "the texts below name them");
#define TOO_LARGE "the image is over the limit of 1024 MiB"
#define TOO_MANY_SECTIONS "it has over 1048576 sections, which is the limit"

static uintptr_t page_of(const void *address)
{
    return (uintptr_t)address & ~((uintptr_t)getpagesize() - 1);
}

/* The caller vouches for the first byte, and so for the rest of its page. */
static struct window window_at(const void *pointer)
{
    return (struct window){pointer, page_of(pointer) + (uintptr_t)getpagesize() - (uintptr_t)pointer, NULL};
}

/* Asks whether the range is mapped and its end readable. Touching every page would read whole libraries from disk. */
static bool widen(struct window *window, uint64_t offset, uint64_t size)
{
    if (offset > LIMIT_IMAGE_BYTES || size > LIMIT_IMAGE_BYTES - offset) {
        window->past_limit = TOO_LARGE;
        return false;
    }
    if (offset + size <= window->size)
        return true;

    const uint8_t *end = window->start + offset + size;
    if ((msync((void *)page_of(window->start), (uintptr_t)end - page_of(window->start), MS_ASYNC) != 0 &&
         errno == ENOMEM) ||
        !is_readable(end - 1))
        return false;
    window->size = (uint64_t)(end - 1 - window->start) + window_at(end - 1).size;
    return true;
}

/* Byte by byte: a short string may end where its memory does. */
static bool starts_with(struct window *window, uint32_t magic)
{
    for (unsigned i = 0; i < sizeof magic; i++)
        if (!widen(window, i, 1) || window->start[i] != (uint8_t)(magic >> 8 * i))
            return false;
    return true;
}

static uint64_t cubin_size(struct window *window)
{
    Elf64_Ehdr header;
    Elf64_Shdr raw;

    if (!widen(window, 0, sizeof header) || !is_cubin(span_of(window->start, sizeof header)))
        return 0;
    memcpy(&header, window->start, sizeof header);
    if (!widen(window, header.e_shoff, sizeof raw))
        return 0;

    const uint8_t *table = window->start + header.e_shoff;
    const uint64_t count = header.e_shnum ? header.e_shnum : load64(table + offsetof(Elf64_Shdr, sh_size));
    if (count > LIMIT_SECTIONS)
        window->past_limit = TOO_MANY_SECTIONS;
    if (window->past_limit || !widen(window, header.e_shoff, count * sizeof raw))
        return 0;

    uint64_t size = max64(header.e_shoff + count * sizeof raw,
                          min64(header.e_phoff, LIMIT_IMAGE_BYTES + 1) + header.e_phnum * sizeof(Elf64_Phdr));
    for (uint64_t i = 1; i < count; i++) {
        memcpy(&raw, table + i * sizeof raw, sizeof raw);
        if (!section_is_memory_only(&(struct section){.type = raw.sh_type, .flags = raw.sh_flags}))
            size = max64(size, min64(raw.sh_offset, LIMIT_IMAGE_BYTES) + min64(raw.sh_size, LIMIT_IMAGE_BYTES + 1));
    }
    return size;
}

static uint64_t fatbin_size(struct window *window)
{
    struct fatbin_header header;

    if (!widen(window, 0, sizeof header))
        return 0;
    memcpy(&header, window->start, sizeof header);
    return sizeof header + min64(header.entries_size, LIMIT_IMAGE_BYTES);
}

static uint64_t text_size(struct window *window)
{
    for (uint64_t size = 0; widen(window, size, 1);) {
        size += strnlen((const char *)window->start + size, window->size - size);
        if (size < window->size)
            return size;
    }
    return 0;
}

bool caller_image_measure(const void *pointer, bool may_be_gone, struct caller_image *image)
{
    struct window window = window_at(pointer);

    *image = (struct caller_image){0};
    if (!pointer || (may_be_gone && !is_readable(pointer)))
        return false;
    if (starts_with(&window, WRAPPER_MAGIC)) {
        if ((uintptr_t)pointer % _Alignof(struct fatbin_wrapper) || !widen(&window, 0, sizeof *image->wrapper))
            return false;
        image->wrapper = pointer;
        if (!is_readable(image->wrapper->fatbin))
            return false;
        window = window_at(image->wrapper->fatbin);
    }

    const uint64_t size = starts_with(&window, FATBIN_MAGIC)                      ? fatbin_size(&window)
                          : starts_with(&window, load32((const uint8_t *)ELFMAG)) ? cubin_size(&window)
                                                                                  : text_size(&window);
    const bool whole = size && widen(&window, 0, size);
    image->bytes = span_of(window.start, size);
    image->past_limit = window.past_limit;
    return whole;
}

bool caller_image_open_parts(struct arena *arena, const struct fatbin_wrapper *wrapper, struct image *image,
                             struct error *err)
{
    if (!wrapper || wrapper->version != WRAPPER_LINKED || !wrapper->extra)
        return true;
    for (const void *const *next = wrapper->extra;; next++) {
        struct caller_image given = {0};
        struct image part;
        const void *pointer;

        if (copy_faults(&pointer, next, sizeof pointer) || (pointer && !caller_image_measure(pointer, true, &given)))
            return given.past_limit ? over_limit(err, "a fatbin that it was linked from: %s", given.past_limit)
                                    : invalid(err, "a fatbin that it was linked from cannot be read");
        if (!pointer)
            return true;
        if (!image_open(arena, given.bytes, &part, err))
            return false;
        part.ptx_forced = image->ptx_forced;
        LIST_PUSH(arena, image->parts, part);
    }
}

struct span caller_memory_copy(struct arena *arena, struct span bytes)
{
    void *copy = arena_alloc(arena, bytes.size);

    return copy_faults(copy, bytes.data, bytes.size) ? span_of(NULL, 0) : span_of(copy, bytes.size);
}

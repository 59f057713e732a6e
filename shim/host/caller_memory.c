#include "host/caller_memory.h"

#include "base/buffer.h"
#include "base/limits.h"
#include "cubin/cubin.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PIPE_BYTES 65536u

/*
 * The kernel reads the new signal mask before it finds that there is no such operation. No check is cheaper, and every
 * load asks twice.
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

    /* Only for memory that another thread may unmap. `start` is then in `copy`, and moves as that grows. */
    struct arena *arena;
    const uint8_t *original;
    struct buffer copy;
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
    return (struct window){pointer, .size = page_of(pointer) + (uintptr_t)getpagesize() - (uintptr_t)pointer};
}

static bool widen_copy(struct window *window, uint64_t least)
{
    const uint64_t size = least - 1 + window_at(window->original + least - 1).size;
    struct arena *scratch = arena_child(window->arena);
    const struct span more = caller_memory_copy(scratch, span_of(window->original + window->size, size - window->size));

    buffer_append(window->arena, &window->copy, more);
    arena_release(scratch);
    window->start = window->copy.data;
    window->size = window->copy.size;
    return window->size == size;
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
    if (window->original)
        return widen_copy(window, offset + size);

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

    const uint64_t count =
        header.e_shnum ? header.e_shnum : load64(window->start + header.e_shoff + offsetof(Elf64_Shdr, sh_size));
    if (count > LIMIT_SECTIONS)
        window->past_limit = TOO_MANY_SECTIONS;
    if (window->past_limit || !widen(window, header.e_shoff, count * sizeof raw))
        return 0;

    uint64_t size = max64(header.e_shoff + count * sizeof raw,
                          min64(header.e_phoff, LIMIT_IMAGE_BYTES + 1) + header.e_phnum * sizeof(Elf64_Phdr));
    for (uint64_t i = 1; i < count; i++) {
        memcpy(&raw, window->start + header.e_shoff + i * sizeof raw, sizeof raw);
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

/* 0 unless all of it is readable. */
static uint64_t image_size(struct window *window)
{
    const uint64_t size = starts_with(window, FATBIN_MAGIC)                      ? fatbin_size(window)
                          : starts_with(window, load32((const uint8_t *)ELFMAG)) ? cubin_size(window)
                                                                                 : text_size(window);

    return size && widen(window, 0, size) ? size : 0;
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

    image->bytes = span_of(window.start, image_size(&window));
    image->past_limit = window.past_limit;
    return image->bytes.size;
}

struct span caller_image_copy(struct arena *arena, const void *pointer)
{
    struct window window = {.arena = arena, .original = pointer};
    struct fatbin_wrapper wrapper;

    if (pointer && starts_with(&window, WRAPPER_MAGIC) && widen(&window, 0, sizeof wrapper)) {
        memcpy(&wrapper, window.start, sizeof wrapper);
        window = (struct window){.arena = arena, .original = (const void *)wrapper.fatbin};
    }

    const uint64_t size = window.original ? image_size(&window) : 0;
    return span_of(window.start, size);
}

bool caller_image_open_parts(struct arena *arena, const struct fatbin_wrapper *wrapper, struct image *image,
                             struct error *err)
{
    if (!wrapper || wrapper->version != WRAPPER_LINKED || !wrapper->extra)
        return true;
    for (const void *const *next = wrapper->extra;; next++) {
        struct caller_image given = {0};
        struct image part;
        const bool is_listed = (uintptr_t)next % sizeof *next == 0 && is_readable(next);
        const void *pointer = is_listed ? *next : NULL;

        if (!is_listed || (pointer && !caller_image_measure(pointer, true, &given)))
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

/*
 * Through a pipe, so that the kernel does the reading and answers a fault with an error. process_vm_readv() would too,
 * but sandboxes forbid it. Sanitizers check what write() is given, hence syscall().
 */
struct span caller_memory_copy(struct arena *arena, struct span bytes)
{
    uint8_t *copy = arena_alloc(arena, bytes.size);
    size_t done = 0;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return span_of(NULL, 0);
    for (long moved; done < bytes.size; done += (size_t)moved) {
        moved = syscall(SYS_write, ends[1], bytes.data + done, min64(bytes.size - done, PIPE_BYTES));
        if (moved <= 0 || read(ends[0], copy + done, (size_t)moved) != moved)
            break;
    }
    close(ends[0]);
    close(ends[1]);
    return done == bytes.size ? span_of(copy, done) : span_of(NULL, 0);
}

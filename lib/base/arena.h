/*
 * Memory that is released all at once.
 *
 * Allocation never returns NULL. When memory runs out, control jumps back to the arena_run() around it, which fails
 * with ERROR_MEMORY. So code under arena_run() holds no lock while it allocates, and gives other resources to
 * arena_defer().
 */
#pragma once

#include "base/error.h"
#include "base/span.h"

#include <setjmp.h>
#include <stdarg.h>

struct allocator {
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *block);
    void *context;
};

/* All zeros is an empty arena on malloc. */
struct arena {
    struct allocator allocator;
    struct arena_block *blocks;
    struct arena_cleanup *cleanups;
    uint8_t *unused;
    size_t unused_size;
    size_t total_size;
    struct arena *parent;
    jmp_buf *on_exhaustion;
};

typedef bool arena_work(struct arena *arena, void *context, struct error *err);

bool arena_run(struct arena *arena, arena_work *work, void *context, struct error *err);

/* Runs `work` in an arena that is released when it ends. */
bool arena_run_once(arena_work *work, void *context, struct error *err);

/* Leaves the arena empty and usable. */
void arena_release(struct arena *arena);

/* An arena that can be released early, and at the latest is released with its parent. */
struct arena *arena_child(struct arena *parent);

/* Returns a zeroed object of `size` bytes that `cleanup` is called on at release. */
void *arena_defer(struct arena *arena, void (*cleanup)(void *object), size_t size);

/* A place for a text from malloc, which is freed at release. It can be filled under a lock. */
char **arena_defer_free(struct arena *arena);

/* Leaves the enclosing arena_run(), as when an allocation fails. For libraries that allocate by themselves. */
_Noreturn void arena_exhausted(struct arena *arena);

/* Starts an empty arena with one block of this size. */
void arena_reserve(struct arena *arena, size_t size);

/* The slow path of arena_alloc(). */
void *arena_grow(struct arena *arena, size_t size) __attribute__((returns_nonnull));

#define ARENA_ALIGNMENT 16u

/* Under AddressSanitizer each allocation is a block of its own, or overruns would land unseen in a neighbour. */
#if defined(__SANITIZE_ADDRESS__) || defined(ARENA_SEPARATE_BLOCKS)
#define ARENA_SHARES_BLOCKS 0
#else
#define ARENA_SHARES_BLOCKS 1
#endif

static inline void *arena_alloc(struct arena *arena, size_t size)
{
    if (size >= arena->unused_size)
        return arena_grow(arena, size);

    uint8_t *memory = arena->unused;
    size = align_up(size, ARENA_ALIGNMENT);
    arena->unused += size;
    arena->unused_size -= size;
    return memory;
}

static inline void *arena_zeroed(struct arena *arena, size_t size)
{
    return memset(arena_alloc(arena, size), 0, size);
}

#define ARENA_NEW(arena, type, count) ((type *)arena_zeroed(arena, sizeof(type) * (size_t)(count)))

void *arena_copy(struct arena *arena, struct span bytes);
/* Keeps an allocation of the child arena `from` alive in `arena`. A large one changes owner; a small one is copied. */
struct span arena_take(struct arena *arena, struct arena *from, struct span bytes);
char *arena_text(struct arena *arena, struct span bytes); /* adds the NUL */
char *arena_strdup(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_vprintf(struct arena *arena, const char *format, va_list args) __attribute__((format(printf, 2, 0)));

/* A growing array. All zeros is an empty one; pushing may move the items. */
#define LIST(type)              \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

void *arena_widen(struct arena *arena, void *items, size_t *capacity, size_t item_size);

#define LIST_PUSH(arena, list, ...)                                                                               \
    do {                                                                                                          \
        if ((list).count == (list).capacity)                                                                      \
            (list).items = arena_widen(arena, (list).items, &(list).capacity, sizeof(__typeof__(*(list).items))); \
        (list).items[(list).count] = (__VA_ARGS__);                                                               \
        (list).count++;                                                                                           \
    } while (0)

typedef LIST(const char *) text_list;
typedef LIST(uint32_t) id_list;
typedef LIST(struct span) span_list;

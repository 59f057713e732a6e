#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>

#define FIRST_BLOCK_SIZE 32768u
#define LARGEST_SHARED_BLOCK_SIZE (4u << 20)

struct arena_block {
    _Alignas(ARENA_ALIGNMENT) struct arena_block *next;
};

struct arena_cleanup {
    _Alignas(ARENA_ALIGNMENT) struct arena_cleanup *next;
    void (*run)(void *object);
};

bool arena_run(struct arena *arena, arena_work *work, void *context, struct error *err)
{
    jmp_buf *const outer = arena->on_exhaustion;
    jmp_buf here;

    if (setjmp(here)) {
        arena->on_exhaustion = outer;
        error_set(err, ERROR_MEMORY, "out of memory");
        return false;
    }
    arena->on_exhaustion = &here;
    const bool ok = work(arena, context, err);
    arena->on_exhaustion = outer;
    return ok;
}

bool arena_run_once(arena_work *work, void *context, struct error *err)
{
    struct arena arena = {0};
    const bool ok = arena_run(&arena, work, context, err);

    arena_release(&arena);
    return ok;
}

void arena_exhausted(struct arena *arena)
{
    while (!arena->on_exhaustion)
        arena = arena->parent;
    longjmp(*arena->on_exhaustion, 1);
}

static uint8_t *add_block(struct arena *arena, size_t size)
{
    const struct allocator *allocator = &arena->allocator;
    struct arena_block *block = NULL;

    if (size < SIZE_MAX / 2)
        block = allocator->allocate ? allocator->allocate(allocator->context, sizeof *block + size)
                                    : malloc(sizeof *block + size);
    if (!block)
        arena_exhausted(arena);
    block->next = arena->blocks;
    arena->blocks = block;
    arena->total_size += size;
    return (uint8_t *)(block + 1);
}

void arena_reserve(struct arena *arena, size_t size)
{
    if (ARENA_SHARES_BLOCKS) {
        arena->unused_size = align_up(size, ARENA_ALIGNMENT);
        arena->unused = add_block(arena, arena->unused_size);
    }
}

void *arena_grow(struct arena *arena, size_t size)
{
    const size_t block_size =
        align_up(min64(max64(FIRST_BLOCK_SIZE, arena->total_size), LARGEST_SHARED_BLOCK_SIZE), ARENA_ALIGNMENT);

    if (!ARENA_SHARES_BLOCKS || size > block_size / 2)
        return add_block(arena, size);

    uint8_t *memory = add_block(arena, block_size);
    size = align_up(size, ARENA_ALIGNMENT);
    arena->unused = memory + size;
    arena->unused_size = block_size - size;
    return memory;
}

void arena_release(struct arena *arena)
{
    for (struct arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->run(cleanup + 1);
    for (struct arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        if (!arena->allocator.allocate)
            free(block);
        else if (arena->allocator.release)
            arena->allocator.release(arena->allocator.context, block);
    }
    *arena =
        (struct arena){.allocator = arena->allocator, .parent = arena->parent, .on_exhaustion = arena->on_exhaustion};
}

void *arena_defer(struct arena *arena, void (*cleanup)(void *object), size_t size)
{
    struct arena_cleanup *entry = arena_zeroed(arena, sizeof *entry + size);

    entry->next = arena->cleanups;
    entry->run = cleanup;
    arena->cleanups = entry;
    return entry + 1;
}

static void release_child(void *child)
{
    arena_release(child);
}

struct arena *arena_child(struct arena *parent)
{
    struct arena *child = arena_defer(parent, release_child, sizeof *child);

    child->allocator = parent->allocator;
    child->parent = parent;
    return child;
}

void *arena_copy(struct arena *arena, struct span bytes)
{
    void *copy = arena_alloc(arena, bytes.size);

    return bytes.size ? memcpy(copy, bytes.data, bytes.size) : copy;
}

struct span arena_take(struct arena *arena, struct arena *from, struct span bytes)
{
    for (struct arena_block **link = &from->blocks; bytes.size > LARGEST_SHARED_BLOCK_SIZE && *link;
         link = &(*link)->next) {
        struct arena_block *block = *link;

        if ((const uint8_t *)(block + 1) == bytes.data) {
            *link = block->next;
            block->next = arena->blocks;
            arena->blocks = block;
            return bytes;
        }
    }
    return span_of(arena_copy(arena, bytes), bytes.size);
}

char *arena_text(struct arena *arena, struct span bytes)
{
    char *text = arena_alloc(arena, bytes.size + 1);

    if (bytes.size)
        memcpy(text, bytes.data, bytes.size);
    text[bytes.size] = '\0';
    return text;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_text(arena, span_of_text(text));
}

char *arena_vprintf(struct arena *arena, const char *format, va_list args)
{
    va_list measured;

    va_copy(measured, args);
    const int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length < 0)
        arena_exhausted(arena);

    char *text = arena_alloc(arena, (size_t)length + 1);
    vsnprintf(text, (size_t)length + 1, format, args);
    return text;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *text = arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void *arena_widen(struct arena *arena, void *items, size_t *capacity, size_t item_size)
{
    const size_t wider = max64(8, *capacity * 2);
    void *moved = arena_alloc(arena, wider * item_size);

    if (*capacity)
        memcpy(moved, items, *capacity * item_size);
    *capacity = wider;
    return moved;
}

static void free_text(void *text)
{
    free(*(char **)text);
}

char **arena_defer_free(struct arena *arena)
{
    return arena_defer(arena, free_text, sizeof(char *));
}

/* Bytes that are borrowed until first changed, and then live in an arena. */
#pragma once

#include "base/arena.h"

struct buffer {
    const uint8_t *data;
    size_t size;
    size_t capacity; /* 0 while borrowed */
};

static inline struct buffer buffer_borrow(struct span bytes)
{
    return (struct buffer){bytes.data, bytes.size, 0};
}

static inline struct span buffer_span(struct buffer buffer)
{
    return span_of(buffer.data, buffer.size);
}

void buffer_widen(struct arena *arena, struct buffer *buffer, size_t extra);

/* The writable bytes, with room for `extra` more. */
static inline uint8_t *buffer_reserve(struct arena *arena, struct buffer *buffer, size_t extra)
{
    if (buffer->size + extra >= buffer->capacity)
        buffer_widen(arena, buffer, extra);
    return (uint8_t *)buffer->data;
}

static inline uint8_t *buffer_edit(struct arena *arena, struct buffer *buffer)
{
    return buffer_reserve(arena, buffer, 0);
}

/* Returns the `size` new bytes, for the caller to fill. */
static inline uint8_t *buffer_extend(struct arena *arena, struct buffer *buffer, size_t size)
{
    uint8_t *end = buffer_reserve(arena, buffer, size) + buffer->size;

    buffer->size += size;
    return end;
}

static inline void buffer_append(struct arena *arena, struct buffer *buffer, struct span bytes)
{
    if (bytes.size)
        memcpy(buffer_extend(arena, buffer, bytes.size), bytes.data, bytes.size);
}

static inline void buffer_append32(struct arena *arena, struct buffer *buffer, uint32_t value)
{
    store32(buffer_extend(arena, buffer, sizeof value), value);
}

/* Adds zeros until the buffer holds at least `size` bytes. */
void buffer_pad_to(struct arena *arena, struct buffer *buffer, size_t size);

/* Overwrites or adds `bytes` at `offset`. */
void buffer_put(struct arena *arena, struct buffer *buffer, size_t offset, struct span bytes);

void buffer_printf(struct arena *arena, struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The contents with a NUL after them, which `size` does not count. */
char *buffer_text(struct arena *arena, struct buffer *buffer);

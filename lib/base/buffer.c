#include "base/buffer.h"

void buffer_widen(struct arena *arena, struct buffer *buffer, size_t extra)
{
    const size_t capacity = max64(buffer->size + extra + 128, buffer->capacity * 2);
    uint8_t *moved = arena_alloc(arena, capacity);

    if (buffer->size)
        memcpy(moved, buffer->data, buffer->size);
    buffer->data = moved;
    buffer->capacity = capacity;
}

void buffer_pad_to(struct arena *arena, struct buffer *buffer, size_t size)
{
    if (size > buffer->size) {
        const size_t missing = size - buffer->size;
        memset(buffer_extend(arena, buffer, missing), 0, missing);
    }
}

void buffer_put(struct arena *arena, struct buffer *buffer, size_t offset, struct span bytes)
{
    buffer_pad_to(arena, buffer, offset + bytes.size);
    if (bytes.size)
        memcpy(buffer_edit(arena, buffer) + offset, bytes.data, bytes.size);
}

void buffer_printf(struct arena *arena, struct buffer *buffer, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    buffer_append(arena, buffer, span_of_text(arena_vprintf(arena, format, args)));
    va_end(args);
}

char *buffer_text(struct arena *arena, struct buffer *buffer)
{
    uint8_t *text = buffer_reserve(arena, buffer, 1);

    text[buffer->size] = '\0';
    return (char *)text;
}

/* Borrowed bytes with bounds. Input is little-endian and may be unaligned; both supported hosts are little-endian. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

struct span {
    const uint8_t *data;
    size_t size;
};

static inline struct span span_of(const void *data, size_t size)
{
    return (struct span){data, size};
}

static inline struct span span_of_text(const char *text)
{
    return span_of(text, strlen(text));
}

static inline struct span span_between(const uint8_t *start, const uint8_t *end)
{
    return span_of(start, (size_t)(end - start));
}

static inline const uint8_t *span_end(struct span s)
{
    return s.data + s.size;
}

static inline bool span_holds(struct span s, uint64_t offset, uint64_t size)
{
    return offset <= s.size && size <= s.size - offset;
}

static inline bool span_slice(struct span s, uint64_t offset, uint64_t size, struct span *slice)
{
    if (!span_holds(s, offset, size))
        return false;
    *slice = span_of(size ? s.data + offset : s.data, size);
    return true;
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

#define DEFINE_UNALIGNED_ACCESS(bits)                                 \
    static inline uint##bits##_t load##bits(const uint8_t *at)        \
    {                                                                 \
        uint##bits##_t value;                                         \
        memcpy(&value, at, sizeof value);                             \
        return value;                                                 \
    }                                                                 \
    static inline void store##bits(uint8_t *at, uint##bits##_t value) \
    {                                                                 \
        memcpy(at, &value, sizeof value);                             \
    }
DEFINE_UNALIGNED_ACCESS(16)
DEFINE_UNALIGNED_ACCESS(32)
DEFINE_UNALIGNED_ACCESS(64)

/* `alignment` is a power of two, or 0 for none. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return alignment ? (value + alignment - 1) & ~(alignment - 1) : value;
}

static inline uint64_t max64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t min64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint32_t max32(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* -1, 0 or 1, as qsort() wants it. */
static inline int compare64(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

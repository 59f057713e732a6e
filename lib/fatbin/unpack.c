/* An entry's compression: none, one LZ4 block, or a zstd frame. */
#include "base/buffer.h"
#include "base/limits.h"
#include "fatbin/image.h"

#include <lz4.h>
#include <stdatomic.h>
#include <zstd.h>
#include <zstd_errors.h>

#define FIRST_STEP_BYTES 16384u
#define LARGEST_SPARE_STREAM_BYTES ((size_t)1 << 20)
#define LZ4_BEST_RATIO 255u /* each further byte of a match's length stands for that many */
#define LZ4_GROWTH 4u

static struct span compressed_bytes(const struct entry *entry)
{
    return span_of(entry->payload.data, entry->header.compressed_size);
}

static bool is_compressed(const struct entry *entry)
{
    return entry->header.flags & (ENTRY_FLAG_LZ4 | ENTRY_FLAG_ZSTD);
}

static bool damaged(const struct entry *entry, struct error *err)
{
    return invalid(err, "the fatbin's %s entry does not unpack", arch_name(entry->arch).text);
}

static bool check_sizes(const struct entry *entry, struct error *err)
{
    const struct span packed = compressed_bytes(entry);
    const uint64_t size = entry->header.unpacked_size;

    if (entry->header.flags & ENTRY_FLAG_OPAQUE)
        return invalid(err, "the fatbin's %s entry is packed in a way that is not understood",
                       arch_name(entry->arch).text);
    if (!is_compressed(entry))
        return true;
    if (size > LIMIT_IMAGE_BYTES)
        return over_limit(err, "the fatbin's %s entry unpacks to over the limit of %zu MiB",
                          arch_name(entry->arch).text, LIMIT_IMAGE_BYTES >> 20);
    if (entry->header.flags & ENTRY_FLAG_LZ4)
        return size <= packed.size * LZ4_BEST_RATIO || damaged(entry, err);

    const unsigned long long declared = ZSTD_getFrameContentSize(packed.data, packed.size);
    return declared == size || declared == ZSTD_CONTENTSIZE_UNKNOWN || damaged(entry, err);
}

static bool zstd_failed(struct arena *arena, size_t result)
{
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        arena_exhausted(arena);
    return ZSTD_isError(result);
}

/* False unless the entry unpacks to exactly `size` bytes. */
static bool decompress(struct arena *arena, const struct entry *entry, char *bytes, size_t size)
{
    const struct span packed = compressed_bytes(entry);

    if (entry->header.flags & ENTRY_FLAG_LZ4)
        return LZ4_decompress_safe((const char *)packed.data, bytes, (int)packed.size, (int)size) == (int)size;

    const size_t got = ZSTD_decompress(bytes, size, packed.data, packed.size);
    return !zstd_failed(arena, got) && got == size;
}

bool entry_unpack(struct arena *arena, const struct entry *entry, struct span *contents, struct error *err)
{
    const size_t size = entry->header.unpacked_size;

    if (!check_sizes(entry, err))
        return false;
    *contents = entry->payload;
    if (is_compressed(entry)) {
        char *bytes = arena_alloc(arena, size);

        if (!decompress(arena, entry, bytes, size))
            return damaged(entry, err);
        *contents = span_of(bytes, size);
    }
    if (entry->header.kind == ENTRY_PTX)
        contents->size = strnlen((const char *)contents->data, contents->size);
    return true;
}

/* A library brings thousands of entries, and making a decoder takes a tenth as long as finding the names in one. */
static ZSTD_DStream *_Atomic spare_stream;

__attribute__((destructor)) static void free_spare_stream(void)
{
    ZSTD_freeDStream(atomic_exchange(&spare_stream, NULL));
}

static void give_back_stream(void *object)
{
    ZSTD_DStream *stream = *(ZSTD_DStream **)object;
    const bool is_kept = stream && ZSTD_sizeof_DStream(stream) <= LARGEST_SPARE_STREAM_BYTES;

    ZSTD_freeDStream(is_kept ? atomic_exchange(&spare_stream, stream) : stream);
}

static ZSTD_DStream *borrow_stream(struct arena *arena)
{
    ZSTD_DStream **stream = arena_defer(arena, give_back_stream, sizeof(ZSTD_DStream *));

    *stream = atomic_exchange(&spare_stream, NULL);
    if (!*stream && !(*stream = ZSTD_createDStream()))
        arena_exhausted(arena);
    ZSTD_DCtx_reset(*stream, ZSTD_reset_session_only);
    return *stream;
}

static bool unpack_zstd_start(struct arena *arena, const struct entry *entry, bool (*enough)(struct span),
                              struct buffer *start)
{
    ZSTD_DStream *stream = borrow_stream(arena);
    ZSTD_inBuffer input = {entry->payload.data, entry->header.compressed_size, 0};

    while (start->size < entry->header.unpacked_size && !enough(buffer_span(*start))) {
        const size_t step = min64(max64(start->size, FIRST_STEP_BYTES), entry->header.unpacked_size - start->size);
        ZSTD_outBuffer output = {buffer_extend(arena, start, step), step, 0};

        if (zstd_failed(arena, ZSTD_decompressStream(stream, &output, &input)) || output.pos != step)
            return false;
    }
    return true;
}

/* An LZ4 block cannot be resumed, so each round starts over, and asks for several times as much. */
static bool unpack_lz4_start(struct arena *arena, const struct entry *entry, bool (*enough)(struct span),
                             struct buffer *start)
{
    while (start->size < entry->header.unpacked_size && !enough(buffer_span(*start))) {
        const int size = (int)min64(max64(LZ4_GROWTH * start->size, FIRST_STEP_BYTES), entry->header.unpacked_size);
        char *bytes = arena_alloc(arena, (size_t)size);

        if (LZ4_decompress_safe_partial((const char *)entry->payload.data, bytes, (int)entry->header.compressed_size,
                                        size, size) != size)
            return false;
        *start = buffer_borrow(span_of(bytes, (size_t)size));
    }
    return true;
}

bool entry_unpack_start(struct arena *arena, const struct entry *entry, bool (*enough)(struct span start),
                        struct span *start, struct error *err)
{
    struct buffer bytes = {0};

    if (!is_compressed(entry))
        return entry_unpack(arena, entry, start, err);
    if (!check_sizes(entry, err))
        return false;
    if (!((entry->header.flags & ENTRY_FLAG_LZ4) ? unpack_lz4_start : unpack_zstd_start)(arena, entry, enough, &bytes))
        return damaged(entry, err);
    *start = buffer_span(bytes);
    return true;
}

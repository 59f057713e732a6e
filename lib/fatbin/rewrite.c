/* Writes a fatbin with some cubins changed. They are stored raw: packing would cost the load time for nothing. */
#include "cubin/cubin.h"
#include "fatbin/image.h"

/* Where there is room for it, the copy of .nv.compat in the header follows the cubin's. */
static void put_compat(struct arena *arena, struct buffer *header, struct entry_header *fields, struct span compat)
{
    struct entry_options options = {0};

    if (fields->options_at < sizeof *fields || !span_holds(buffer_span(*header), fields->options_at, sizeof options)) {
        fields->options_at = (uint32_t)header->size;
        buffer_pad_to(arena, header, header->size + sizeof options);
    }
    memcpy(&options, header->data + fields->options_at, sizeof options);
    if (options.size != compat.size || options.at < fields->options_at + sizeof options ||
        !span_holds(buffer_span(*header), options.at, options.size + UINT64_C(1)))
        options = (struct entry_options){(uint32_t)header->size, (uint32_t)compat.size};
    buffer_put(arena, header, options.at + 1, compat);
    buffer_put(arena, header, fields->options_at, span_of(&options, sizeof options));
    buffer_pad_to(arena, header, align_up(header->size, FATBIN_ALIGNMENT));
}

static struct entry_header header_for(const struct cubin *cubin)
{
    return (struct entry_header){
        .kind = ENTRY_CUBIN,
        .version = ENTRY_VERSION,
        .minor = (uint16_t)cubin_abi(cubin),
        .major = ENTRY_CUBIN_MAJOR,
        .sm = cubin->arch.sm,
        .flags = ENTRY_FLAG_64_BIT | ENTRY_FLAG_LINUX | (cubin->arch.suffix == 'a' ? ENTRY_FLAG_ARCH_SPECIFIC : 0u) |
                 (cubin_has_mercury(cubin) ? ENTRY_FLAG_MERCURY : 0u),
    };
}

static bool append_cubin(struct arena *arena, struct buffer *out, const struct entry_change *change, struct error *err)
{
    struct arena *scratch = arena_child(arena);
    const struct cubin *cubin = cubin_read(scratch, change->cubin, err);
    const struct entry *old = change->entry;
    const bool added = !old || old->header.kind != ENTRY_CUBIN;

    if (!cubin)
        return false;

    struct entry_header fields = added ? header_for(cubin) : old->header;
    struct buffer header =
        buffer_borrow(added ? span_of(&fields, sizeof fields) : span_of(old->record.data, fields.header_size));
    const uint32_t compat = cubin->module[SASS][ROLE_COMPAT];
    if (compat && cubin_has_mercury(cubin) && (added || fields.options_at))
        put_compat(scratch, &header, &fields, section_bytes(cubin, compat));
    fields.header_size = (uint32_t)header.size;
    fields.stored_size = align_up(change->cubin.size, FATBIN_ALIGNMENT);
    fields.compressed_size = 0;
    fields.unpacked_size = 0;
    fields.flags &= ~(uint64_t)(ENTRY_FLAG_LZ4 | ENTRY_FLAG_ZSTD);
    buffer_put(scratch, &header, 0, span_of(&fields, sizeof fields));

    const size_t end = out->size + header.size + fields.stored_size;
    buffer_append(arena, out, buffer_span(header));
    buffer_append(arena, out, change->cubin);
    buffer_pad_to(arena, out, end);
    arena_release(scratch);
    return true;
}

static struct span finish(struct arena *arena, struct buffer *out)
{
    const struct fatbin_header header = {FATBIN_MAGIC, FATBIN_VERSION, sizeof header, out->size - sizeof header};

    buffer_put(arena, out, 0, span_of(&header, sizeof header));
    return buffer_span(*out);
}

bool fatbin_from_cubins(struct arena *arena, const struct span *cubins, size_t count, struct span *bytes,
                        struct error *err)
{
    struct buffer out = {0};

    buffer_pad_to(arena, &out, sizeof(struct fatbin_header));
    for (size_t i = 0; i < count; i++)
        if (!append_cubin(arena, &out, &(struct entry_change){NULL, cubins[i]}, err))
            return false;
    *bytes = finish(arena, &out);
    return true;
}

bool image_rewrite(struct arena *arena, const struct image *image, const change_list *changes, struct span *bytes,
                   struct error *err)
{
    const size_t most_header_growth = 256;
    struct buffer out = {0};
    size_t size = image->bytes.size;

    if (image->kind != IMAGE_FATBIN || image->ptx_forced) {
        *bytes = span_of(arena_copy(arena, changes->items[0].cubin), changes->items[0].cubin.size);
        return true;
    }
    for (size_t i = 0; i < changes->count; i++)
        size += changes->items[i].cubin.size + most_header_growth;
    buffer_reserve(arena, &out, size);
    buffer_pad_to(arena, &out, sizeof(struct fatbin_header));
    FOR_EACH_ENTRY (entry, image) {
        bool replaced = false;

        for (size_t i = 0; i < changes->count; i++) {
            if (changes->items[i].entry != entry)
                continue;
            if (!append_cubin(arena, &out, &changes->items[i], err))
                return false;
            replaced = entry->header.kind == ENTRY_CUBIN;
        }
        if (!replaced)
            buffer_append(arena, &out, entry->record);
    }
    for (size_t i = 0; i < changes->count; i++)
        if (!changes->items[i].entry && !append_cubin(arena, &out, &changes->items[i], err))
            return false;
    *bytes = finish(arena, &out);
    return true;
}

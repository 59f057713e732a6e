#include "fatbin/image.h"

#include "base/limits.h"
#include "cubin/cubin.h"
#include "fatbin/ptx.h"

enum image_kind image_classify(struct span bytes)
{
    if (is_cubin(bytes))
        return IMAGE_CUBIN;
    if (bytes.size >= sizeof(uint32_t) && load32(bytes.data) == FATBIN_MAGIC)
        return IMAGE_FATBIN;
    return ptx_target(bytes).sm ? IMAGE_PTX : IMAGE_UNKNOWN;
}

bool is_tile_ir(struct span bytes)
{
    return bytes.size >= sizeof TILE_IR_MAGIC && memcmp(bytes.data, TILE_IR_MAGIC, sizeof TILE_IR_MAGIC) == 0;
}

const char *entry_form(struct arena *arena, const struct entry *entry)
{
    const unsigned kind = entry->header.kind;

    return arena_printf(arena, "%s%s", arch_name(entry->arch).text,
                        kind == ENTRY_CUBIN     ? ""
                        : kind == ENTRY_PTX     ? " PTX"
                        : kind == ENTRY_LTO     ? " LTO IR"
                        : kind == ENTRY_TILE_IR ? " Tile IR"
                                                : " code of an unknown kind");
}

static bool read_entry(struct span rest, struct entry *entry)
{
    const struct entry_header *header = &entry->header;

    if (rest.size < sizeof *header)
        return false;
    memcpy(&entry->header, rest.data, sizeof *header);
    if (header->header_size < sizeof *header || header->compressed_size > header->stored_size ||
        !span_slice(rest, header->header_size, header->stored_size, &entry->payload))
        return false;
    entry->record = span_of(rest.data, header->header_size + header->stored_size);
    entry->arch = (struct arch){header->sm, '\0'};
    if (header->flags & ENTRY_FLAG_FAMILY)
        entry->arch.suffix = 'f';
    if (header->flags & ENTRY_FLAG_ARCH_SPECIFIC)
        entry->arch.suffix = 'a';
    return true;
}

static bool open_fatbin(struct arena *arena, struct image *image, struct error *err)
{
    struct fatbin_header header;
    struct span rest;

    if (image->bytes.size < sizeof header)
        return invalid(err, "the fatbin is cut short in its header");
    memcpy(&header, image->bytes.data, sizeof header);
    if (header.version != FATBIN_VERSION || header.header_size != sizeof header)
        return invalid(err, "fatbin version %u is unknown to this release", header.version);
    if (header.entries_size > LIMIT_IMAGE_BYTES)
        return over_limit(err, "the fatbin is over the limit of %zu MiB", LIMIT_IMAGE_BYTES >> 20);
    if (!span_slice(image->bytes, sizeof header, header.entries_size, &rest))
        return invalid(err, "the fatbin is cut short");
    image->bytes.size = sizeof header + header.entries_size;
    while (rest.size) {
        struct entry entry;

        if (image->entries.count == LIMIT_FATBIN_ENTRIES)
            return over_limit(err, "the fatbin has over %u entries, which is the limit", LIMIT_FATBIN_ENTRIES);
        if (!read_entry(rest, &entry))
            return invalid(err, "entry %zu of the fatbin is malformed", image->entries.count + 1);
        LIST_PUSH(arena, image->entries, entry);
        rest = span_of(rest.data + entry.record.size, rest.size - entry.record.size);
    }
    return true;
}

/* Its `a` suffix lies deeper, and does not matter until the cubin is read. */
static struct arch bare_cubin_arch(struct span bytes)
{
    if (bytes.size < sizeof(Elf64_Ehdr))
        return (struct arch){0};

    const uint32_t flags = load32(bytes.data + offsetof(Elf64_Ehdr, e_flags));
    return (struct arch){(bytes.data[EI_ABIVERSION] == ABI_OLD ? flags : flags >> NEW_FLAG_SM_SHIFT) & 0xff, '\0'};
}

bool image_open(struct arena *arena, struct span bytes, struct image *image, struct error *err)
{
    *image = (struct image){.kind = image_classify(bytes), .bytes = bytes};
    if (is_tile_ir(bytes))
        return invalid(err, "it is Tile IR, which is not a cubin until the driver or tileiras has compiled it");
    if (image->kind == IMAGE_UNKNOWN)
        return invalid(err, bytes.size ? "not a cubin, a fatbin or PTX" : "the file is empty");
    if (image->kind == IMAGE_FATBIN)
        return open_fatbin(arena, image, err);

    const bool cubin = image->kind == IMAGE_CUBIN;
    LIST_PUSH(arena, image->entries,
              (struct entry){{.kind = cubin ? ENTRY_CUBIN : ENTRY_PTX},
                             cubin ? bare_cubin_arch(bytes) : ptx_target(bytes),
                             bytes,
                             bytes});
    return true;
}

const struct entry *image_entry_for_device(const struct image *image, unsigned device_sm)
{
    const struct entry *cubin = NULL, *ptx = NULL;

    FOR_EACH_ENTRY (entry, image) {
        const bool is_ptx = entry->header.kind == ENTRY_PTX;
        const struct entry **best = is_ptx ? &ptx : &cubin;
        const bool runs = is_ptx ? arch_ptx_runs_on(entry->arch, device_sm)
                                 : entry->header.kind == ENTRY_CUBIN && arch_cubin_runs_on(entry->arch, device_sm);

        if (runs && (!*best || arch_is_preferred(entry->arch, (*best)->arch)))
            *best = entry;
    }
    return cubin && !image_ignores_cubins(image) ? cubin : ptx;
}

struct device_code image_code_for_device(struct arena *arena, const struct image *image, unsigned device_sm)
{
    struct device_code code = {.entry = image_entry_for_device(image, device_sm)};

    if (code.entry && code.entry->header.kind == ENTRY_PTX)
        LIST_PUSH(arena, code.sources, code.entry);
    for (size_t i = 0; !code.entry && i < image->parts.count; i++) {
        const struct entry *entry = image_entry_for_device(&image->parts.items[i], device_sm);

        if (entry)
            LIST_PUSH(arena, code.sources, entry);
    }
    return code;
}

static struct span entry_options(const struct entry *entry, size_t skipped)
{
    const struct span header = span_of(entry->record.data, entry->header.header_size);
    struct entry_options options;
    struct span bytes = {0};

    if (entry->header.options_at && span_holds(header, entry->header.options_at, sizeof options)) {
        memcpy(&options, header.data + entry->header.options_at, sizeof options);
        span_slice(header, (uint64_t)options.at + skipped, options.size, &bytes);
    }
    return bytes;
}

const char *entry_ptx_options(struct arena *arena, const struct entry *entry)
{
    const struct span text = entry_options(entry, 0);

    return entry->header.kind == ENTRY_PTX && text.size ? arena_text(arena, text) : "";
}

struct span entry_compat_records(const struct entry *entry)
{
    return entry_options(entry, 1);
}

bool fatbin_find_next(struct arena *arena, struct span *rest, struct image *image)
{
    static const struct fatbin_header start = {FATBIN_MAGIC, FATBIN_VERSION, sizeof start, 0};
    struct error not_a_fatbin;

    while (rest->size >= sizeof start) {
        /* One follows another, so the search rarely has far to go. */
        const uint8_t *found = memmem(rest->data, rest->size, &start, offsetof(struct fatbin_header, entries_size));
        if (!found)
            break;

        const struct span from = span_of(found, rest->size - (size_t)(found - rest->data));
        const bool whole = image_open(arena, from, image, &not_a_fatbin);
        const size_t skipped = whole ? image->bytes.size : 1;
        *rest = span_of(found + skipped, from.size - skipped);
        if (whole)
            return true;
    }
    return false;
}

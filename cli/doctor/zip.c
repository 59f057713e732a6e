/* The records and their fields are those of PKWARE's APPNOTE.TXT, section 4.3. */
#include "doctor/zip.h"

#include "base/limits.h"

#define ZLIB_CONST
#include <zlib.h>

#define SEE_ZIP64 UINT32_MAX
#define DEFLATE_BEST_RATIO 1032u

enum { METHOD_STORED = 0, METHOD_DEFLATED = 8, FLAG_ENCRYPTED = 1, EXTRA_ZIP64 = 1 };

struct __attribute__((packed)) local_header {
    char magic[4];
    uint8_t repeated[22];
    uint16_t name_size, extra_size;
};

struct __attribute__((packed)) directory_entry {
    char magic[4];
    uint16_t made_by, needs, flags, method, time, date;
    uint32_t checksum, stored_size, size;
    uint16_t name_size, extra_size, comment_size, disk, internal_attributes;
    uint32_t attributes, header_at;
};

struct __attribute__((packed)) directory_end {
    char magic[4];
    uint16_t disks_and_counts[4];
    uint32_t size, at;
    uint16_t comment_size;
};

struct __attribute__((packed)) zip64_locator {
    char magic[4];
    uint32_t disk;
    uint64_t end_at;
    uint32_t disks;
};

struct __attribute__((packed)) zip64_end {
    char magic[4];
    uint8_t versions_and_counts[36];
    uint64_t size, at;
};

static bool read_record(struct span bytes, uint64_t at, const char magic[4], void *record, size_t size)
{
    if (!span_holds(bytes, at, size) || memcmp(bytes.data + at, magic, 4) != 0)
        return false;
    memcpy(record, bytes.data + at, size);
    return true;
}

bool is_zip(struct span bytes)
{
    struct local_header header;

    return read_record(bytes, 0, "PK\3\4", &header, sizeof header);
}

/* Its end lies at the archive's, but for a comment. */
static bool find_directory(struct span archive, struct span *directory)
{
    struct directory_end end;
    struct zip64_locator locator;
    struct zip64_end end64;

    for (size_t back = sizeof end; back <= archive.size && back <= sizeof end + UINT16_MAX; back++) {
        const size_t at = archive.size - back;

        if (!read_record(archive, at, "PK\5\6", &end, sizeof end) || end.comment_size != back - sizeof end)
            continue;
        if (read_record(archive, at - sizeof locator, "PK\6\7", &locator, sizeof locator) &&
            read_record(archive, locator.end_at, "PK\6\6", &end64, sizeof end64))
            return span_slice(archive, end64.at, end64.size, directory);
        return span_slice(archive, end.at, end.size, directory);
    }
    return false;
}

static struct span zip64_fields(struct span extra)
{
    struct span field;

    for (size_t at = 0; span_holds(extra, at, 4) && span_slice(extra, at + 4, load16(extra.data + at + 2), &field);
         at += 4 + field.size)
        if (load16(extra.data + at) == EXTRA_ZIP64)
            return field;
    return (struct span){0};
}

/* The wide fields are there only for those that overflowed, in order. */
static uint64_t widen(uint32_t value, struct span *wide)
{
    if (value != SEE_ZIP64 || wide->size < sizeof(uint64_t))
        return value;

    const uint64_t whole = load64(wide->data);
    *wide = span_of(wide->data + sizeof whole, wide->size - sizeof whole);
    return whole;
}

static bool read_member(struct arena *arena, struct span archive, struct span directory, size_t *at,
                        struct zip_member *member)
{
    struct directory_entry entry;
    struct local_header header;
    struct span name, extra;

    if (!read_record(directory, *at, "PK\1\2", &entry, sizeof entry) ||
        !span_slice(directory, *at + sizeof entry, entry.name_size, &name) ||
        !span_slice(directory, *at + sizeof entry + name.size, entry.extra_size, &extra))
        return false;
    *at += sizeof entry + name.size + extra.size + entry.comment_size;

    struct span wide = zip64_fields(extra);
    const uint64_t size = widen(entry.size, &wide);
    const uint64_t stored_size = widen(entry.stored_size, &wide);
    const uint64_t header_at = widen(entry.header_at, &wide);
    *member = (struct zip_member){arena_text(arena, name), .size = size, .checksum = entry.checksum,
                                  .method = entry.method, .encrypted = entry.flags & FLAG_ENCRYPTED};
    return read_record(archive, header_at, "PK\3\4", &header, sizeof header) &&
           span_slice(archive, header_at + sizeof header + header.name_size + header.extra_size, stored_size,
                      &member->stored);
}

bool zip_list(struct arena *arena, struct span archive, zip_member_list *members, struct error *err)
{
    struct span directory;
    uint64_t stored = 0;

    if (!find_directory(archive, &directory))
        return invalid(err, "the archive is cut short or damaged; download it again");
    for (size_t at = 0; at < directory.size;) {
        struct zip_member member;

        /* Members that share their bytes would let a small archive take hours. */
        if (!read_member(arena, archive, directory, &at, &member) || (stored += member.stored.size) > archive.size)
            return invalid(err, "member %zu of the archive is malformed", members->count + 1);
        LIST_PUSH(arena, *members, member);
    }
    return true;
}

static struct span inflate_start(struct arena *arena, struct span stored, size_t size)
{
    uint8_t *bytes = arena_alloc(arena, size);
    z_stream stream = {.next_in = stored.data,
                       .avail_in = (uInt)min64(stored.size, UINT32_MAX),
                       .next_out = bytes,
                       .avail_out = (uInt)size};

    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return (struct span){0};
    inflate(&stream, Z_SYNC_FLUSH);
    inflateEnd(&stream);
    return span_of(bytes, size - stream.avail_out);
}

bool zip_unpack(struct arena *arena, const struct zip_member *member, size_t most, struct span *contents,
                struct error *err)
{
    const size_t size = min64(member->size, most);

    if (member->encrypted || (member->method != METHOD_STORED && member->method != METHOD_DEFLATED))
        return invalid(err, "it is encrypted, or packed by another method than deflate");
    if (size >= LIMIT_WHEEL_MEMBER_BYTES)
        return over_limit(err, "it unpacks to over the limit of %zu GiB", LIMIT_WHEEL_MEMBER_BYTES >> 30);
    *contents = member->method == METHOD_STORED
                    ? span_of(member->stored.data, min64(size, member->stored.size))
                    : inflate_start(arena, member->stored, min64(size, member->stored.size * DEFLATE_BEST_RATIO));
    return true;
}

bool zip_is_intact(const struct zip_member *member, struct span contents)
{
    return contents.size == member->size && crc32_z(0, contents.data, contents.size) == member->checksum;
}

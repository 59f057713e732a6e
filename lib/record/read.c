#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "record/record.h"

#include <stdlib.h>

#define HIGHEST_ADDRESS (UINT64_C(1) << 57)
#define MOST_ATTRIBUTES 64u

static bool bad_field(struct error *err, const char *key)
{
    return invalid(err, "the record is damaged: `%s` is missing or wrong", key);
}

static bool parse_bytes(const char *text, uint8_t *bytes, size_t size)
{
    if (!text || strlen(text) != 2 * size || strspn(text, "0123456789abcdef") != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

static bool parse_hash(const char *text, uint64_t *hash)
{
    uint8_t bytes[sizeof *hash];

    if (!parse_bytes(text, bytes, sizeof bytes))
        return false;
    *hash = __builtin_bswap64(load64(bytes));
    return true;
}

static bool parse_block_id(json_object *value, struct block_id *id)
{
    uint8_t bytes[sizeof *id];

    if (!json_object_is_type(value, json_type_string) ||
        !parse_bytes(json_object_get_string(value), bytes, sizeof bytes))
        return false;
    *id = (struct block_id){__builtin_bswap64(load64(bytes)), __builtin_bswap64(load64(bytes + sizeof id->high))};
    return true;
}

static bool read_dimensions(json_object *object, const char *key, uint32_t least, uint32_t dimensions[3],
                            struct error *err)
{
    for (size_t i = 0; i < 3; i++) {
        const uint64_t value = json_item_integer(json_get(object, key), i);

        if (value < least || value > UINT32_MAX)
            return bad_field(err, key);
        dimensions[i] = (uint32_t)value;
    }
    return true;
}

static bool read_launch(struct arena *arena, json_object *object, struct record *record, struct error *err)
{
    json_object *attributes = json_get(object, "attributes");
    const char *parameters = json_get_text(object, "parameters");
    const size_t size = parameters ? min64(strlen(parameters) / 2, LIMIT_PARAMETER_BYTES) : 0;
    uint8_t *bytes = arena_alloc(arena, size + 1);

    if (!parse_bytes(parameters, bytes, size))
        return bad_field(err, "parameters");
    if (json_length(attributes) > MOST_ATTRIBUTES)
        return bad_field(err, "attributes");
    for (size_t i = 0; i < json_length(attributes); i++) {
        json_object *attribute = json_object_array_get_idx(attributes, i);

        LIST_PUSH(arena, record->attributes,
                  (struct record_attribute){(uint32_t)json_get_integer(attribute, "id"),
                                            (int32_t)json_get_integer(attribute, "value")});
    }
    record->parameters = span_of(bytes, size);
    record->shape.dynamic_shared = (uint32_t)json_get_integer(object, "dynamic_shared");
    record->cooperative = json_object_get_boolean(json_get(object, "cooperative"));
    return read_dimensions(object, "grid", 1, record->shape.grid, err) &&
           read_dimensions(object, "block", 1, record->shape.block, err) &&
           read_dimensions(object, "cluster", 0, record->cluster, err);
}

static bool read_blocks(struct arena *arena, json_object *object, struct record_region *region, struct error *err)
{
    json_object *blocks = json_get(object, "blocks"), *changed = json_get(object, "changed");
    const size_t count = region_blocks(region);

    if (json_length(blocks) != count)
        return bad_field(err, "blocks");
    region->before = ARENA_NEW(arena, struct block_id, count);
    for (size_t i = 0; i < count; i++)
        if (!parse_block_id(json_object_array_get_idx(blocks, i), &region->before[i]))
            return bad_field(err, "blocks");
    region->after = arena_copy(arena, span_of(region->before, count * sizeof *region->before));
    for (size_t i = 0; i < json_length(changed); i++) {
        json_object *change = json_object_array_get_idx(changed, i);
        const uint64_t index = json_get_integer(change, "index");

        if (index >= count || !parse_block_id(json_get(change, "block"), &region->after[index]))
            return bad_field(err, "changed");
    }
    return true;
}

static bool read_regions(struct arena *arena, json_object *regions, struct record *record, struct error *err)
{
    uint64_t end = 1, total = 0;

    if (json_length(regions) > LIMIT_RECORD_REGIONS)
        return over_limit(err, "the record has more than %u regions, which is the limit", LIMIT_RECORD_REGIONS);
    for (size_t i = 0; i < json_length(regions); i++) {
        json_object *object = json_object_array_get_idx(regions, i);
        const char *variable = json_get_text(object, "variable");
        struct record_region region = {json_get_integer(object, "address"), json_get_integer(object, "size"),
                                       .variable = variable ? arena_strdup(arena, variable) : NULL};

        if (region.size > LIMIT_RECORD_BYTES - total)
            return over_limit(err, "the record has more than %u GiB of memory, which is the limit",
                              (unsigned)(LIMIT_RECORD_BYTES >> 30));
        if (!region.size || region.address < end || region.address > HIGHEST_ADDRESS)
            return bad_field(err, "regions");
        if (!read_blocks(arena, object, &region, err))
            return false;
        end = region.address + region.size;
        total += region.size;
        LIST_PUSH(arena, record->regions, region);
    }
    return true;
}

static bool read_pointers(struct arena *arena, json_object *pointers, struct record *record, struct error *err)
{
    if (json_length(pointers) > LIMIT_RECORD_POINTERS)
        return over_limit(err, "the record has more than %u pointers, which is the limit", LIMIT_RECORD_POINTERS);
    for (size_t i = 0; i < json_length(pointers); i++) {
        json_object *object = json_object_array_get_idx(pointers, i);
        const char *source = json_get_text(object, "source");

        if (!source || !source[0])
            return bad_field(err, "pointers");
        LIST_PUSH(arena, record->pointers,
                  (struct record_pointer){json_get_integer(object, "address"), arena_strdup(arena, source),
                                          json_object_get_boolean(json_get(object, "indirect"))});
    }
    return true;
}

static bool verify(struct json root, struct error *err)
{
    uint64_t check;

    if (!parse_hash(json_get_text(root.value, "check"), &check))
        return bad_field(err, "check");
    json_object_object_del(root.value, "check");
    return record_checksum(root) == check || invalid(err, "the record is damaged: it does not match its checksum");
}

static bool read_record(struct arena *arena, struct json root, struct record *record, struct error *err)
{
    json_object *object = root.value;
    const uint64_t version = json_get_integer(object, "v");
    const char *function = json_get_text(object, "function");

    if (!version)
        return invalid(err, "it is no record, or is damaged: %s",
                       object ? "it has no version" : "it is not whole JSON");
    if (version > RECORD_FORMAT_VERSION)
        return invalid(err, "record format %" PRIu64 " is from a later release", version);
    if (!function || !function[0] || strlen(function) > LIMIT_NAME_BYTES)
        return bad_field(err, "function");
    *record = (struct record){.function = arena_strdup(arena, function),
                              .sm = (unsigned)json_get_integer(object, "sm"),
                              .launch = json_get_integer(object, "launch"),
                              .took_us = json_get_integer(object, "took_us"),
                              .in_graph = json_object_get_boolean(json_get(object, "in_graph")),
                              .partial = json_object_get_boolean(json_get(object, "partial"))};
    return (parse_hash(json_get_text(object, "cubin"), &record->cubin) || bad_field(err, "cubin")) &&
           read_launch(arena, object, record, err) && read_regions(arena, json_get(object, "regions"), record, err) &&
           read_pointers(arena, json_get(object, "pointers"), record, err) && verify(root, err);
}

bool record_parse(struct arena *arena, struct span text, struct record *record, struct error *err)
{
    struct arena *scratch = arena_child(arena);
    const bool ok = read_record(arena, json_parse(scratch, text_without_byte_order_mark(text)), record, err);

    arena_release(scratch);
    return ok;
}

#include "base/hash.h"
#include "record/record.h"

#include <stdio.h>

static const char *hexadecimal(struct arena *arena, struct span bytes)
{
    char *text = ARENA_NEW(arena, char, 2 * bytes.size + 1);

    for (size_t i = 0; i < bytes.size; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes.data[i]);
    return text;
}

static void add_region(struct json object, const struct record_region *region)
{
    json_add_integer(object, "address", region->address);
    json_add_integer(object, "size", region->size);
    json_add_text(object, "variable", region->variable);

    const struct json blocks = json_add_array(object, "blocks"), changed = json_add_array(object, "changed");
    for (size_t i = 0; i < region_blocks(region); i++) {
        json_add_text(blocks, NULL, block_id_text(object.arena, region->before[i]));
        if (block_id_equal(region->before[i], region->after[i]))
            continue;

        const struct json change = json_add_object(changed, NULL);
        json_add_integer(change, "index", i);
        json_add_text(change, "block", block_id_text(object.arena, region->after[i]));
    }
}

static void add_launch(struct json object, const struct record *record)
{
    shape_to_json(object, &record->shape);
    dimensions_to_json(object, "cluster", record->cluster);
    json_add_boolean(object, "cooperative", record->cooperative);

    const struct json attributes = json_add_array(object, "attributes");
    for (size_t i = 0; i < record->attributes.count; i++) {
        const struct json attribute = json_add_object(attributes, NULL);

        json_add_integer(attribute, "id", record->attributes.items[i].id);
        json_add_integer(attribute, "value", (uint32_t)record->attributes.items[i].value);
    }
    json_add_text(object, "parameters", hexadecimal(object.arena, record->parameters));
}

const char *record_text(struct arena *arena, const struct record *record)
{
    const struct json object = json_new(arena);

    json_add_integer(object, "v", RECORD_FORMAT_VERSION);
    json_add_text(object, "function", record->function);
    json_add_hash(object, "cubin", record->cubin);
    json_add_integer(object, "sm", record->sm);
    json_add_integer(object, "launch", record->launch);
    json_add_integer(object, "took_us", record->took_us);
    json_add_boolean(object, "in_graph", record->in_graph);
    json_add_boolean(object, "partial", record->partial);
    add_launch(object, record);

    const struct json pointers = json_add_array(object, "pointers"), regions = json_add_array(object, "regions");
    for (size_t i = 0; i < record->pointers.count; i++) {
        const struct json pointer = json_add_object(pointers, NULL);

        json_add_integer(pointer, "address", record->pointers.items[i].address);
        json_add_text(pointer, "source", record->pointers.items[i].source);
        json_add_boolean(pointer, "indirect", record->pointers.items[i].indirect);
    }
    for (size_t i = 0; i < record->regions.count; i++)
        add_region(json_add_object(regions, NULL), &record->regions.items[i]);
    json_add_hash(object, "check", record_checksum(object));
    return json_format(object, false);
}

uint64_t record_checksum(struct json object)
{
    return hash_bytes(span_of_text(json_format(object, false)));
}

uint64_t record_pass(uint64_t file_hash, const char *function, const struct launch_shape *shape)
{
    return hash_more(hash_more(file_hash, span_of_text(function)), span_of(shape, sizeof *shape));
}

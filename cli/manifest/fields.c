#include "manifest/fields.h"

#include "base/text.h"
#include "cubin/records.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

bool manifest_number(const struct manifest_reader *r, const yaml_node_t *node, uint64_t most, uint64_t *value)
{
    const char *text = node ? yaml_text(&r->file, node, "a number") : "0";
    char *end;

    if (!text)
        return false;
    errno = 0;
    /* Not base 0, which would read 010 as 8. */
    *value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return (is_digit(text[0]) && !*end && !errno && *value <= most) ||
           yaml_invalid(&r->file, node, NAME_FORMAT " is not a number from 0 to %" PRIu64, text, most);
}

bool manifest_section(const struct manifest_reader *r, const yaml_node_t *node, uint32_t *id)
{
    const char *label = node ? yaml_text(&r->file, node, "a label") : NULL;

    *id = label ? (uint32_t)(uintptr_t)table_get(&r->labels, span_of_text(label)) : 0;
    return !node || (label && (*id || yaml_invalid(&r->file, node, "no section has the label " NAME_FORMAT, label)));
}

bool manifest_name(const struct manifest_reader *r, const yaml_node_t *name, const yaml_node_t *name_at, uint32_t table,
                   struct table *index, uint32_t *offset)
{
    struct buffer *strings = &section_at(r->cubin, table)->bytes;
    const char *text = name ? yaml_text(&r->file, name, "name") : "";
    uint64_t at;

    if (!text || !manifest_number(r, name_at, UINT32_MAX, &at))
        return false;
    *offset = (uint32_t)at;
    /* Where the name was edited, its old place no longer counts. */
    if (name_at && (!name || (span_holds(buffer_span(*strings), at, strlen(text) + 1) &&
                              memcmp(strings->data + at, text, strlen(text) + 1) == 0)))
        return true;

    void **known = table_slot(r->arena, index, span_of_text(text));
    if (!*known) {
        *known = (void *)(uintptr_t)(strings->size + 1);
        buffer_append(r->arena, strings, span_of(text, strlen(text) + 1));
    }
    *offset = (uint32_t)((uintptr_t)*known - 1);
    return true;
}

static bool attribute_id(const struct manifest_reader *r, const yaml_node_t *node, uint64_t *id)
{
    const char *text = yaml_text(&r->file, node, "attribute");
    struct suggestion suggestion = {0};

    if (!text || is_digit(text[0]))
        return text && manifest_number(r, node, UINT8_MAX, id);
    suggestion.word = text + (strncasecmp(text, "EIATTR_", strlen("EIATTR_")) == 0 ? strlen("EIATTR_") : 0);
    for (*id = 0; *id < COUNT_OF(attribute_types); ++*id)
        if (attribute_types[*id].name && strcasecmp(attribute_types[*id].name, suggestion.word) == 0)
            return true;
    for (size_t i = 0; i < COUNT_OF(attribute_types); i++)
        if (attribute_types[i].name)
            suggestion_offer(&suggestion, span_of_text(attribute_types[i].name), attribute_types[i].name);
    return yaml_invalid(&r->file, node, "unknown attribute " NAME_FORMAT "%s", text,
                        suggestion_text(r->arena, &suggestion));
}

static bool read_payload(const struct manifest_reader *r, const yaml_node_t *node, size_t unit, struct span *payload)
{
    yaml_node_list items = {0};
    struct buffer bytes = {0};
    uint64_t value;

    if (!yaml_items(&r->file, node, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        if (!manifest_number(r, items.items[i], unit == 1 ? UINT8_MAX : UINT32_MAX, &value))
            return false;
        buffer_append(r->arena, &bytes, span_of(&value, unit));
    }
    *payload = buffer_span(bytes);
    return bytes.size <= UINT16_MAX || yaml_invalid(&r->file, node, "an attribute holds at most %u bytes", UINT16_MAX);
}

static bool read_attribute(const struct manifest_reader *r, const yaml_node_t *node, struct buffer *records)
{
    enum { ID, UNUSED = FORMAT_NONE, BYTE, HALF, WORDS, BYTES, KEYS };
    static const char *const keys[KEYS] = {"attribute", "unused", "byte", "half", "words", "bytes"};
    const yaml_node_t *values[KEYS];
    struct attribute attribute = {.format = FORMAT_NONE};
    uint64_t number = 0;
    int given = 0;

    if (!yaml_fields(&r->file, node, keys, KEYS, values))
        return false;
    for (int key = UNUSED; key < KEYS; key++) {
        if (!values[key])
            continue;
        given++;
        attribute.format = (uint8_t)(key == BYTES ? FORMAT_SIZED : key);
        if (!(key >= WORDS ? read_payload(r, values[key], key == BYTES ? 1 : 4, &attribute.payload)
                           : manifest_number(r, values[key], UINT16_MAX, &number)))
            return false;
    }
    attribute.value = (uint16_t)number;
    if (!values[ID] || given > 1)
        return yaml_invalid(&r->file, node,
                            "an attribute needs `attribute`, and at most one of byte, half, words and bytes");
    if (!attribute_id(r, values[ID], &number))
        return false;
    attribute.id = (uint8_t)number;
    attribute_append(r->arena, records, &attribute);
    return true;
}

bool manifest_attributes(const struct manifest_reader *r, const yaml_node_t *node, struct buffer *records)
{
    yaml_node_list items = {0};

    if (!yaml_items(&r->file, node, &items))
        return false;
    for (size_t i = 0; i < items.count; i++)
        if (!read_attribute(r, items.items[i], records))
            return false;
    return true;
}

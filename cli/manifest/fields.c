#include "manifest/fields.h"

#include "base/limits.h"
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

enum {
    TYPE,
    BINDING,
    OTHER,
    SHNDX,
    VALUE,
    SIZE,
    SECTION,
    NAME,
    NAME_AT,
    ENTRY_KEYS,
    INDEX = ENTRY_KEYS,
    TWIN,
    SYMBOL_KEYS
};

static const char *const symbol_keys[SYMBOL_KEYS] = {"type",    "binding", "other",   "shndx", "value",  "size",
                                                     "section", "name",    "name_at", "index", "mercury"};

/* `entry` comes with the name that it has if none is given. */
static bool read_symbol_entry(const struct manifest_reader *r, const yaml_node_t **values, struct table *names,
                              struct symbol_entry *entry)
{
    static const uint64_t most[] = {
        [TYPE] = 15,          [BINDING] = 15,     [OTHER] = UINT8_MAX, [SHNDX] = SHN_XINDEX - 1,
        [VALUE] = UINT64_MAX, [SIZE] = UINT64_MAX};
    const bool fills_section = values[SIZE] && values[SIZE]->type == YAML_SCALAR_NODE &&
                               strcasecmp((const char *)values[SIZE]->data.scalar.value, "section") == 0;
    const uint32_t strings = section_at(r->cubin, r->cubin->module[SASS][ROLE_SYMBOLS])->link;
    uint64_t numbers[COUNT_OF(most)];

    for (size_t key = 0; key < COUNT_OF(most); key++)
        if (!manifest_number(r, key == SIZE && fills_section ? NULL : values[key], most[key], &numbers[key]))
            return false;
    if (numbers[SHNDX] && numbers[SHNDX] < SHN_LORESERVE)
        return yaml_invalid(&r->file, values[SHNDX],
                            "shndx is for special indices such as 0xfff1; use `section` with a label");
    if (!manifest_section(r, values[SECTION], &entry->section) ||
        ((values[NAME] || values[NAME_AT]) &&
         !manifest_name(r, values[NAME], values[NAME_AT], strings, names, &entry->name_offset)))
        return false;
    entry->info = (uint8_t)ELF64_ST_INFO(numbers[BINDING], numbers[TYPE]);
    entry->other = (uint8_t)numbers[OTHER];
    entry->value = numbers[VALUE];
    entry->size = fills_section ? section_size(r->cubin, entry->section) : numbers[SIZE];
    if (numbers[SHNDX])
        entry->section = SPECIAL_SECTION((uint32_t)numbers[SHNDX]);
    return true;
}

/* Those with an index are read first, so that new ones can follow them all. */
static bool read_symbol(struct manifest_reader *r, const yaml_node_t *node, bool indexed, struct table *names,
                        id_list *listed)
{
    const yaml_node_t *values[SYMBOL_KEYS], *twin_values[ENTRY_KEYS];
    struct cubin *cubin = r->cubin;
    uint64_t id = cubin->symbols.count;

    if (!yaml_fields(&r->file, node, symbol_keys, SYMBOL_KEYS, values))
        return false;
    if ((values[INDEX] != NULL) != indexed)
        return true;
    if (indexed && !manifest_number(r, values[INDEX], LIMIT_SYMBOLS - 1, &id))
        return false;
    while (cubin->symbols.count <= id)
        cubin_add_symbol(cubin);

    struct symbol *symbol = symbol_at(cubin, (uint32_t)id);
    if (id == 0 || !symbol->name)
        return yaml_invalid(&r->file, node, "index %u is taken; leave it out for a new symbol", (unsigned)id);
    *symbol = (struct symbol){0};
    LIST_PUSH(r->arena, *listed, (uint32_t)id);
    if (!read_symbol_entry(r, values, names, &symbol->entry[SASS]))
        return false;
    if (!values[TWIN])
        return true;
    cubin->mercury_symbols = max32(cubin->mercury_symbols, (uint32_t)id + 1);
    symbol->entry[MERCURY].name_offset = symbol->entry[SASS].name_offset;
    return yaml_fields(&r->file, values[TWIN], symbol_keys, ENTRY_KEYS, twin_values) &&
           read_symbol_entry(r, twin_values, names, &symbol->entry[MERCURY]);
}

bool manifest_symbols(struct manifest_reader *r, const yaml_node_t *node)
{
    struct cubin *cubin = r->cubin;
    struct table names = manifest_index_strings(
        r->arena, section_bytes(cubin, section_at(cubin, cubin->module[SASS][ROLE_SYMBOLS])->link));
    yaml_node_list items = {0};
    id_list listed = {0};

    LIST_PUSH(r->arena, cubin->symbols, (struct symbol){0});
    cubin->mercury_symbols = cubin_has_mercury(cubin);
    if (node && !yaml_is_empty(node) && !yaml_items(&r->file, node, &items))
        return false;
    for (int indexed = 1; indexed >= 0; indexed--)
        for (size_t i = 0; i < items.count; i++)
            if (!read_symbol(r, items.items[i], indexed, &names, &listed))
                return false;
    r->listed = ARENA_NEW(r->arena, bool, cubin->symbols.count);
    r->listed[0] = true;
    for (size_t i = 0; i < listed.count; i++)
        r->listed[listed.items[i]] = true;
    return true;
}

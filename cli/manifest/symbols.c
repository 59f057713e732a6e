/* Reads a manifest's symbols, each with its Mercury twin. */
#include "base/limits.h"
#include "manifest/fields.h"
#include <strings.h>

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
    const uint32_t strings = cubin_symbol_names(r->cubin);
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
    struct table names = manifest_index_strings(r->arena, section_bytes(cubin, cubin_symbol_names(cubin)));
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

#include "rules/yaml_file.h"

#include "base/limits.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

static void delete_parser(void *parser)
{
    yaml_parser_delete(parser);
}

static void delete_event(void *event)
{
    yaml_event_delete(event);
}

static void delete_document(void *document)
{
    yaml_document_delete(document);
}

static yaml_parser_t *new_parser(struct arena *arena, struct span text)
{
    yaml_parser_t *parser = arena_defer(arena, delete_parser, sizeof *parser);

    if (!yaml_parser_initialize(parser))
        arena_exhausted(arena);
    yaml_parser_set_input_string(parser, text.size ? text.data : (const uint8_t *)"", text.size);
    return parser;
}

static bool next_event(yaml_parser_t *parser, yaml_event_t *event, unsigned *depth)
{
    yaml_event_delete(event);
    if (!yaml_parser_parse(parser, event))
        return false;
    *depth += event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT;
    *depth -= event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT;
    return event->type != YAML_STREAM_END_EVENT;
}

static bool syntax_error(const struct yaml_file *file, const yaml_parser_t *parser, struct span text)
{
    size_t line = parser->problem_mark.line + 1;
    const char *hint = "";

    if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
        arena_exhausted(file->arena);
    if (parser->error == YAML_READER_ERROR) {
        for (size_t at = 0; at < parser->problem_offset && at < text.size; at++)
            line += text.data[at] == '\n';
        hint = "; save the file as UTF-8";
    } else if (parser->buffer.pointer && *parser->buffer.pointer == '\t') {
        hint = "; YAML does not allow a tab here, so indent with spaces";
    } else if (parser->context && strstr(parser->context, "alias")) {
        hint = "; put a pattern that starts with * in quotes";
    } else if (text.size && memmem(text.data, text.size, "\u00a0", strlen("\u00a0"))) {
        hint = "; the file has a no-break space, which YAML does not take for a space";
    }
    return invalid(file->err, "%s:%zu: %s%s", file->name, line, parser->problem, hint);
}

/* Before loading, since libyaml's time grows with the square of the depth. */
static bool check_limits(const struct yaml_file *file, struct span text)
{
    struct arena *scratch = arena_child(file->arena);
    yaml_parser_t *parser = new_parser(scratch, text);
    yaml_event_t *event = arena_defer(scratch, delete_event, sizeof *event);
    unsigned depth = 0, aliases = 0, anchors = 0, documents = 0;

    while (next_event(parser, event, &depth)) {
        const size_t line = event->start_mark.line + 1;

        aliases += event->type == YAML_ALIAS_EVENT;
        anchors += (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
                   (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
                   (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
        if (event->type == YAML_ALIAS_EVENT && !anchors)
            return invalid(file->err, "%s:%zu: this reads as a YAML alias; put a pattern that starts with * in quotes",
                           file->name, line);
        if (depth > LIMIT_YAML_DEPTH)
            return invalid(file->err, "%s:%zu: nested over the limit of %u levels", file->name, line, LIMIT_YAML_DEPTH);
        if (aliases > LIMIT_YAML_ALIASES || anchors > LIMIT_YAML_ALIASES)
            return invalid(file->err, "%s:%zu: over the limit of %u aliases or anchors", file->name, line,
                           LIMIT_YAML_ALIASES);
        if (documents > 1 && depth > 0)
            return invalid(file->err, "%s:%zu: a second YAML document would be ignored; join the two", file->name,
                           line);
        documents += event->type == YAML_DOCUMENT_START_EVENT;
    }
    if (parser->error)
        return syntax_error(file, parser, text);
    arena_release(scratch);
    return true;
}

bool yaml_file_parse(struct yaml_file *file, struct span text)
{
    if (!check_limits(file, text))
        return false;

    yaml_parser_t *parser = new_parser(file->arena, text);
    file->document = arena_defer(file->arena, delete_document, sizeof *file->document);
    if (!yaml_parser_load(parser, file->document))
        return syntax_error(file, parser, text);
    file->budget = ARENA_NEW(file->arena, size_t, 1);
    *file->budget = max64(text.size * LIMIT_YAML_EXPANSION, LIMIT_CONFIG_BYTES);
    file->root = yaml_document_get_root_node(file->document);
    if (file->root && yaml_is_empty(file->root))
        file->root = NULL;
    return true;
}

static bool same_key(const char *text, const char *key)
{
    for (; *key && (*text == '-' ? '_' : tolower((unsigned char)*text)) == *key; text++)
        key++;
    return !*text && !*key;
}

const char *yaml_file_salvage(struct arena *arena, struct span text, const char *key)
{
    /* Line by line, so that an error above the key does not hide it. */
    for (char *line = arena_text(arena, text_without_byte_order_mark(text)), *next; line; line = next) {
        char name[32], value[32];

        next = strchr(line, '\n');
        if (next)
            *next++ = '\0';
        if (sscanf(line, "%31[A-Za-z_-] :%*[ \t\"']%31[A-Za-z0-9]", name, value) == 2 && same_key(name, key))
            return arena_strdup(arena, value);
    }
    return NULL;
}

void yaml_file_error(const struct yaml_file *file, const yaml_node_t *node, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const char *text = arena_vprintf(file->arena, format, args);
    va_end(args);
    error_set(file->err, ERROR_INVALID, "%s:%zu: %s", file->name, node->start_mark.line + 1, text);
}

bool yaml_is_empty(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return false;

    const char *text = (const char *)node->data.scalar.value;
    return !text[0] || (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                        (text_equal(text, "~") || strcasecmp(text, "null") == 0));
}

static bool spend(const struct yaml_file *file, const yaml_node_t *node, size_t amount)
{
    if (amount > *file->budget)
        return yaml_invalid(file, node, "aliases expand the file over the limit of %u times its size",
                            LIMIT_YAML_EXPANSION);
    *file->budget -= amount;
    return true;
}

const char *yaml_text(const struct yaml_file *file, const yaml_node_t *node, const char *key)
{
    if (node->type == YAML_SCALAR_NODE && !spend(file, node, node->data.scalar.length))
        return NULL;
    if (node->type == YAML_SCALAR_NODE && !yaml_is_empty(node) && node->data.scalar.length <= LIMIT_NAME_BYTES &&
        strlen((const char *)node->data.scalar.value) == node->data.scalar.length)
        return (const char *)node->data.scalar.value;
    yaml_file_error(file, node, "%s needs a single value", key);
    return NULL;
}

bool yaml_items(const struct yaml_file *file, const yaml_node_t *node, yaml_node_list *items)
{
    if (node->type != YAML_SEQUENCE_NODE) {
        LIST_PUSH(file->arena, *items, node);
        return true;
    }
    if (!spend(file, node, (size_t)(node->data.sequence.items.top - node->data.sequence.items.start)))
        return false;
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top; item++)
        LIST_PUSH(file->arena, *items, yaml_document_get_node(file->document, *item));
    return true;
}

static bool unknown_key(const struct yaml_file *file, const yaml_node_t *node, const char *name,
                        const char *const *keys, size_t count)
{
    struct suggestion suggestion = {.word = name};
    text_list known = {0};

    for (size_t i = 0; i < count; i++)
        if (keys[i]) {
            suggestion_offer(&suggestion, span_of_text(keys[i]), keys[i]);
            LIST_PUSH(file->arena, known, keys[i]);
        }
    return yaml_invalid(
        file, node, "unknown key " NAME_FORMAT "%s", name,
        suggestion.best ? suggestion_text(file->arena, &suggestion)
                        : arena_printf(file->arena, "; the keys here are %s", text_join(file->arena, &known, count)));
}

bool yaml_fields(const struct yaml_file *file, const yaml_node_t *mapping, const char *const *keys, size_t count,
                 const yaml_node_t **values)
{
    memset(values, 0, count * sizeof(const yaml_node_t *));
    if (mapping->type != YAML_MAPPING_NODE)
        return yaml_invalid(file, mapping, "expected lines of the form `key: value`");
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start; pair < mapping->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *key = yaml_document_get_node(file->document, pair->key);
        const char *name = yaml_text(file, key, "a key");
        size_t i = 0;

        if (!name)
            return false;
        while (i < count && !(keys[i] && same_key(name, keys[i])))
            i++;
        if (i == count)
            return unknown_key(file, key, name, keys, count);
        if (values[i])
            return yaml_invalid(file, key, "%s is given twice", keys[i]);
        values[i] = yaml_document_get_node(file->document, pair->value);
    }
    return true;
}

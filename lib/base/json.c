#include "base/json.h"

#include "base/hash.h"
#include "base/text.h"

#include <errno.h>
#include <limits.h>
#include <math.h>

static void put_root(void *root)
{
    json_object_put(*(json_object **)root);
}

struct json json_new(struct arena *arena)
{
    json_object **root = arena_defer(arena, put_root, sizeof(json_object *));

    *root = json_object_new_object();
    if (!*root)
        arena_exhausted(arena);
    return (struct json){arena, *root};
}

static struct json attach(struct json parent, const char *key, json_object *value)
{
    /* Our keys are literals, so json-c need not copy them. */
    if ((key ? json_object_object_add_ex(parent.value, key, value, JSON_C_OBJECT_KEY_IS_CONSTANT)
             : json_object_array_add(parent.value, value)) != 0) {
        json_object_put(value);
        arena_exhausted(parent.arena);
    }
    return (struct json){parent.arena, value};
}

static struct json add(struct json parent, const char *key, json_object *value)
{
    if (!value)
        arena_exhausted(parent.arena);
    return attach(parent, key, value);
}

struct json json_add_object(struct json parent, const char *key)
{
    return add(parent, key, json_object_new_object());
}

struct json json_add_array(struct json parent, const char *key)
{
    return add(parent, key, json_object_new_array());
}

void json_add_text(struct json parent, const char *key, const char *text)
{
    if (text)
        add(parent, key, json_object_new_string(text_as_utf8(parent.arena, text)));
}

void json_add_integer(struct json parent, const char *key, uint64_t value)
{
    add(parent, key, json_object_new_uint64(value));
}

void json_add_signed(struct json parent, const char *key, int64_t value)
{
    add(parent, key, json_object_new_int64(value));
}

void json_add_number(struct json parent, const char *key, double value)
{
    if (isfinite(value))
        add(parent, key, json_object_new_double(value));
    else
        json_add_null(parent, key);
}

void json_add_boolean(struct json parent, const char *key, bool value)
{
    add(parent, key, json_object_new_boolean(value));
}

void json_add_null(struct json parent, const char *key)
{
    attach(parent, key, NULL);
}

void json_add_text_or_null(struct json parent, const char *key, const char *text)
{
    if (text && text[0])
        json_add_text(parent, key, text);
    else
        json_add_null(parent, key);
}

void json_add_texts(struct json parent, const char *key, const text_list *texts)
{
    const struct json array = json_add_array(parent, key);

    for (size_t i = 0; i < texts->count; i++)
        json_add_text(array, NULL, texts->items[i]);
}

void json_add_hash(struct json parent, const char *key, uint64_t hash)
{
    json_add_text(parent, key, arena_printf(parent.arena, HASH_FORMAT, hash));
}

const char *json_format(struct json root, bool indented)
{
    const int style = indented ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : JSON_C_TO_STRING_PLAIN;

    /* json-c skips the parts that it has no memory for. */
    errno = 0;
    const char *text = json_object_to_json_string_ext(root.value, style | JSON_C_TO_STRING_NOSLASHESCAPE);
    if (!text || errno == ENOMEM)
        arena_exhausted(root.arena);
    return arena_printf(root.arena, "%s\n", text);
}

static struct json parse_as(struct arena *arena, struct span text, json_type type)
{
    json_object **root = arena_defer(arena, put_root, sizeof(json_object *));
    json_tokener *tokener = json_tokener_new();

    if (!tokener)
        arena_exhausted(arena);
    *root = json_tokener_parse_ex(tokener, (const char *)text.data, (int)min64(text.size, INT_MAX));
    json_tokener_free(tokener);
    return (struct json){arena, json_object_is_type(*root, type) ? *root : NULL};
}

struct json json_parse(struct arena *arena, struct span text)
{
    return parse_as(arena, text, json_type_object);
}

struct json json_parse_array(struct arena *arena, struct span text)
{
    return parse_as(arena, text, json_type_array);
}

json_object *json_get(json_object *object, const char *key)
{
    return json_object_object_get(object, key);
}

const char *json_get_text(json_object *object, const char *key)
{
    json_object *value = json_get(object, key);

    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

double json_get_number(json_object *object, const char *key)
{
    const double value = json_object_get_double(json_get(object, key));

    return isfinite(value) ? value : 0;
}

static uint64_t integer_of(json_object *value)
{
    return json_object_is_type(value, json_type_int) ? json_object_get_uint64(value) : 0;
}

uint64_t json_get_integer(json_object *object, const char *key)
{
    return integer_of(json_get(object, key));
}

size_t json_length(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

uint64_t json_item_integer(json_object *array, size_t index)
{
    return index < json_length(array) ? integer_of(json_object_array_get_idx(array, index)) : 0;
}

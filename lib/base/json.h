/* json-c under an arena: values die with their root, and running out of memory is handled as for any allocation. */
#pragma once

#include "base/arena.h"

#include <json.h>

struct json {
    struct arena *arena;
    json_object *value;
};

struct json json_new(struct arena *arena);

/* Each adds to an object under `key`, or to an array if `key` is NULL. A NULL text is left out. */
struct json json_add_object(struct json parent, const char *key);
struct json json_add_array(struct json parent, const char *key);
void json_add_text(struct json parent, const char *key, const char *text);
void json_add_integer(struct json parent, const char *key, uint64_t value);
void json_add_signed(struct json parent, const char *key, int64_t value);
void json_add_number(struct json parent, const char *key, double value);
void json_add_boolean(struct json parent, const char *key, bool value);
void json_add_null(struct json parent, const char *key);
void json_add_text_or_null(struct json parent, const char *key, const char *text); /* null if it is empty, too */
void json_add_texts(struct json parent, const char *key, const text_list *texts);
void json_add_hash(struct json parent, const char *key, uint64_t hash);

/* With a newline at its end. */
const char *json_format(struct json root, bool indented);

/* The value is NULL if the text is not one JSON object. */
struct json json_parse(struct arena *arena, struct span text);
struct json json_parse_array(struct arena *arena, struct span text); /* likewise, for one array */

/* A missing key, or a value of another type, reads as NULL, 0 or an empty array. */
json_object *json_get(json_object *object, const char *key);
const char *json_get_text(json_object *object, const char *key);
double json_get_number(json_object *object, const char *key);
uint64_t json_get_integer(json_object *object, const char *key);
size_t json_length(json_object *array);
uint64_t json_item_integer(json_object *array, size_t index);

/* Copies of an event's texts, which outlast the event. */
#pragma once

#include "base/json.h"
#include "base/table.h"

/* NULL if there is none. */
const char *field_text(struct arena *arena, json_object *event, const char *key);
const char *field_text_or(struct arena *arena, json_object *event, const char *key, const char *otherwise);

/* The texts of an array, or a single one. */
text_list field_texts(struct arena *arena, json_object *event, const char *key);

/* Adds a key to the set `seen`, and says whether it was new. Only then is it copied to `arena`. */
bool first_seen(struct arena *arena, struct table *seen, const char *key);

/* Adds to `list` those of a field's texts that `seen` has not met in that field before. */
void field_add_distinct(struct arena *arena, struct table *seen, text_list *list, struct json event, const char *key);

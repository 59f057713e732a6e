/* Copies of an event's texts, which outlast the event. */
#pragma once

#include "base/json.h"

/* NULL if there is none. */
const char *field_text(struct arena *arena, json_object *event, const char *key);
const char *field_text_or(struct arena *arena, json_object *event, const char *key, const char *otherwise);

/* The texts of an array, or a single one. */
text_list field_texts(struct arena *arena, json_object *event, const char *key);

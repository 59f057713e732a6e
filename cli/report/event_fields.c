#include "report/event_fields.h"

const char *field_text_or(struct arena *arena, json_object *event, const char *key, const char *otherwise)
{
    const char *text = json_get_text(event, key);

    return text ? arena_strdup(arena, text) : otherwise;
}

const char *field_text(struct arena *arena, json_object *event, const char *key)
{
    return field_text_or(arena, event, key, NULL);
}

text_list field_texts(struct arena *arena, json_object *event, const char *key)
{
    json_object *array = json_get(event, key);
    text_list texts = {0};

    if (json_get_text(event, key))
        LIST_PUSH(arena, texts, field_text(arena, event, key));
    for (size_t i = 0; i < json_length(array); i++)
        if (json_object_is_type(json_object_array_get_idx(array, i), json_type_string))
            LIST_PUSH(arena, texts, arena_strdup(arena, json_object_get_string(json_object_array_get_idx(array, i))));
    return texts;
}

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

bool first_seen(struct arena *arena, struct table *seen, const char *key)
{
    return !table_get(seen, span_of_text(key)) && table_add(arena, seen, span_of_text(arena_strdup(arena, key)));
}

void field_add_distinct(struct arena *arena, struct table *seen, text_list *list, struct json event, const char *key)
{
    const text_list texts = field_texts(event.arena, event.value, key);

    for (size_t i = 0; i < texts.count; i++)
        if (first_seen(arena, seen, arena_printf(event.arena, "%s\n%s", key, texts.items[i])))
            LIST_PUSH(arena, *list, arena_strdup(arena, texts.items[i]));
}

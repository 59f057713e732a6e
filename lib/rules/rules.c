#include "rules/rules.h"

void rules_add(struct arena *arena, struct rules *rules, struct rule rule)
{
    const struct replacement *replacement = rule.replacement;

    for (size_t i = 0; i < replacement->keys.count; i++) {
        void **positions = table_slot(arena, &rules->by_key, span_of_text(replacement->keys.items[i]));

        if (!*positions)
            *positions = ARENA_NEW(arena, id_list, 1);
        LIST_PUSH(arena, *(id_list *)*positions, (uint32_t)rules->list.count);
    }
    rules->wants_copies |= replacement_lacks_kernels(replacement);
    for (size_t i = 0; i < replacement->donors.count; i++)
        rules->has_shapes |=
            replacement->donors.items[i].note && own_shape_is_given(&replacement->donors.items[i].note->shape);
    for (size_t i = 0; i < rule.templates.count; i++)
        rules->has_shapes |= own_shape_is_given(&rule.templates.items[i]->shape);
    LIST_PUSH(arena, rules->list, rule);
}

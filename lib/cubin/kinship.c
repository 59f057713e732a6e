#include "cubin/kinship.h"

#include "cubin/names.h"

/* The key up to its template arguments, as "_ZN2ns5scale". Empty if the function is no template's instance. */
static struct span template_of(const char *key)
{
    const struct span base = name_base(key);
    const char *end = (const char *)base.data + base.size;

    return span_of(key, *end == 'I' ? (size_t)(end - key) : 0);
}

size_t count_definitions(struct arena *arena, const text_list *names)
{
    struct table seen = {0};
    size_t count = 0;

    for (size_t i = 0; i < names->count; i++) {
        const struct span template = template_of(name_key(arena, names->items[i]));

        count += !template.size || table_add(arena, &seen, template);
    }
    return count;
}

renaming_list find_renamings(struct arena *arena, const text_list *file_kernels, const text_list *program_functions)
{
    struct table file_keys = {0}, file_bases = {0}, shared_keys = {0}, shared_templates = {0}, unclaimed = {0};
    renaming_list found = {0};

    for (size_t i = 0; i < file_kernels->count; i++) {
        table_add(arena, &file_keys, span_of_text(name_key(arena, file_kernels->items[i])));
        table_add(arena, &file_bases, name_base(file_kernels->items[i]));
    }
    for (size_t i = 0; i < program_functions->count; i++) {
        const char *name = program_functions->items[i];

        if (!table_get(&file_bases, name_base(name)))
            continue;

        const char *key = name_key(arena, name);
        if (table_get(&file_keys, span_of_text(key))) {
            table_add(arena, &shared_keys, span_of_text(key));
            table_add(arena, &shared_templates, template_of(key));
        } else {
            *table_slot(arena, &unclaimed, name_base(name)) = (void *)name;
        }
    }
    for (size_t i = 0; i < file_kernels->count; i++) {
        const char *name = file_kernels->items[i], *key = name_key(arena, name);
        const char *other = table_get(&unclaimed, name_base(name));

        if (other && !table_get(&shared_keys, span_of_text(key)) &&
            !(template_of(key).size && table_get(&shared_templates, template_of(key))))
            LIST_PUSH(arena, found, (struct renaming){name, other});
    }
    return found;
}

#include "jit/sources.h"

#include "base/hash.h"
#include "cubin/names.h"
#include "fatbin/ptx.h"

uint64_t origin_hash(const struct ptx_origin *origin)
{
    return origin->linked ? 0 : hash_bytes(origin->sources.items[0].text);
}

const struct ptx_source *origin_source_of(struct arena *arena, const struct ptx_origin *origin,
                                          const text_list *functions)
{
    const struct ptx_source *best = &origin->sources.items[0];
    struct table keys = {0};
    size_t most = 0;

    for (size_t i = 0; i < functions->count; i++)
        table_add(arena, &keys, span_of_text(name_key(arena, functions->items[i])));
    for (size_t i = 0; origin->sources.count > 1 && i < origin->sources.count; i++) {
        struct span rest = origin->sources.items[i].text, name;
        size_t defined = 0;
        bool kernel;

        while (ptx_next_function(&rest, &name, &kernel))
            defined +=
                ptx_function_has_body(rest) && table_get(&keys, span_of_text(name_key(arena, arena_text(arena, name))));
        if (defined > most) {
            most = defined;
            best = &origin->sources.items[i];
        }
    }
    return best;
}

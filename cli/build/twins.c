/*
 * Twins are the target's other modules that have the very code which the edit replaces, under the same name. A pin to
 * that code fits them too.
 */
#include "build/build.h"

bool build_is_other_module(const struct job *j, const struct listed_module *other)
{
    return other->unit.located != j->module.unit.located && other->kernels.count &&
           other->unit.arch.sm == j->module.unit.arch.sm;
}

bool build_has_same_code(const struct job *j, const struct listed_module *other, const char *name)
{
    struct arena *arena = j->b->arena;
    const struct cubin *ours = j->module.running.cubin, *theirs = build_read_module(j->b, other).cubin;
    const struct namesake *pinned = cubin_namesakes(arena, ours, name), *found = cubin_namesakes(arena, theirs, name);

    return pinned && found && symbol_function(ours, pinned->symbol) && symbol_function(theirs, found->symbol) &&
           function_has_identity(&(struct identifier){.arena = arena, .cubin = theirs},
                                 symbol_function(theirs, found->symbol),
                                 function_identity(&(struct identifier){.arena = arena, .cubin = ours},
                                                   symbol_function(ours, pinned->symbol)));
}

void build_find_twins(struct job *j)
{
    const struct build *b = j->b;
    struct table changed = {0};

    for (size_t i = 0; i < j->changed.count; i++)
        table_add(b->arena, &changed, span_of_text(name_key(b->arena, j->changed.items[i])));
    for (const struct listed_module *other = b->modules.items; other < b->modules.items + b->modules.count; other++) {
        bool twin = false;

        for (size_t i = 0; !twin && build_is_other_module(j, other) && i < other->functions.count; i++)
            twin = table_get(&changed, span_of_text(name_key(b->arena, other->functions.items[i]))) &&
                   build_has_same_code(j, other, other->functions.items[i]);
        if (twin)
            LIST_PUSH(b->arena, j->twins, other);
    }
}

void build_report_twins(const struct job *j)
{
    struct arena *arena = j->b->arena;
    text_list all = {0}, replaced = {0};

    for (size_t i = 0; i < j->twins.count; i++) {
        const struct listed_module *twin = j->twins.items[i];
        const char *name = located_name(arena, twin->unit.located);

        LIST_PUSH(arena, all, name);
        if (!j->pins_module || cubin_kernels_hash(arena, build_read_module(j->b, twin).cubin) ==
                                   cubin_kernels_hash(arena, j->module.running.cubin))
            LIST_PUSH(arena, replaced, name);
    }
    if (replaced.count)
        build_say_once(j->b, "it also applies to %s, with the same code under the same name",
                       text_join(arena, &replaced, MODULES_LISTED));
    if (replaced.count < all.count)
        build_say_once(j->b, "the same code is in %s, from other source files; the file is pinned to %s alone",
                       text_join(arena, &all, MODULES_LISTED), located_name(arena, j->module.unit.located));
}

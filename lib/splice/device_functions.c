/* When a device function may be replaced under its callers. */
#include "base/text.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "splice/passes.h"

#define KERNELS_NAMED 6

static const char *copied_function(struct arena *arena, const struct cubin *cubin, uint32_t id)
{
    const struct symbol *symbol = symbol_at(cubin, id);

    return symbol_type(symbol) == STT_FUNC && symbol->owner ? name_copied_from(arena, symbol->name) : NULL;
}

bool splice_explain_copies(struct arena *arena, const struct cubin *target, const char *name, struct error *err)
{
    struct call_graph calls = call_graph_build(arena, target);
    const char *key = name_key(arena, name);
    struct table seen = {0};
    text_list kernels = {0};
    bool found = false, cloned = false;

    for (uint32_t id = 1; id < target->symbols.count; id++) {
        const char *original = copied_function(arena, target, id);

        if (!original || !text_equal(name_key(arena, original), key))
            continue;

        const text_list callers = call_graph_calling_kernels(&calls, symbol_at(target, id)->owner);
        for (size_t i = 0; i < callers.count; i++)
            if (table_add(arena, &seen, span_of_text(callers.items[i])))
                LIST_PUSH(arena, kernels, callers.items[i]);
        found = true;
        cloned |= symbol_function(target, id) != 0;
    }
    if (found)
        error_set(err, ERROR_REFUSED, "%s; replace the kernels instead: %s",
                  cloned ? "the compiler made a clone of it for its callers"
                         : "it exists only as copies inside kernels",
                  kernels.count ? text_join(arena, &kernels, KERNELS_NAMED) : "those that call it");
    return found;
}

/* The originals of the clones that stay, by key. */
static struct table find_clones(const struct splice *s)
{
    struct table cloned = {0};

    for (uint32_t id = 1; id < s->target->functions.count; id++) {
        const char *original =
            s->source[id] ? NULL : copied_function(s->arena, s->target, function_at(s->target, id)->symbol);

        if (original)
            table_add(s->arena, &cloned, span_of_text(name_key(s->arena, original)));
    }
    return cloned;
}

static bool all_callers_replaced(struct splice *s, uint32_t function)
{
    const struct call_graph *calls = splice_target_calls(s);
    const id_list *callers = &calls->callers[function];

    for (size_t i = 0; i < callers->count; i++)
        if (!s->source[callers->items[i]])
            return false;
    return callers->count > 0 && !calls->address_taken[function];
}

static bool refuse_without_separate(struct splice *s, uint32_t function)
{
    const text_list kernels = call_graph_calling_kernels(splice_target_calls(s), function);

    return refuse(s->err,
                  "it is a device function, and a caller from the same source file was compiled for its old body; "
                  "set `separate` if all its callers were compiled in other files, or else replace the kernels: %s",
                  kernels.count ? text_join(s->arena, &kernels, KERNELS_NAMED) : "those that call it");
}

static const char **prototypes_by_function(const struct splice *s, const struct cubin *cubin)
{
    const char **prototypes = ARENA_NEW(s->arena, const char *, cubin->functions.count);
    const struct span rows = section_bytes(cubin, cubin->module[SASS][ROLE_PROTOTYPES]);
    struct call_row row;

    for (size_t at = 0; at < rows.size; at += CALL_ROW_BYTES)
        prototypes[symbol_function(cubin, load32(rows.data + at))] = cubin_string(cubin, load32(rows.data + at + 4));
    FOR_EACH_CALL_ROW (row, cubin)
        if (row.group == ADDRESS_TAKEN)
            prototypes[symbol_function(cubin, row.function)] = cubin_string(cubin, row.other);
    return prototypes;
}

static bool has_baked_context(const struct cubin *cubin, const struct function *kernel)
{
    return kernel->own[SASS][ROLE_SHARED] || section_size(cubin, kernel->own[SASS][ROLE_LITERALS]);
}

/*
 * A linked device function has offsets in its callers' shared memory and bank 2 baked in. They hold only under the
 * kernels that it was linked with, unless one of those has neither.
 */
static bool *find_context_free(const struct splice *s)
{
    bool *context_free = ARENA_NEW(s->arena, bool, s->donor->functions.count);
    struct call_graph calls = call_graph_build(s->arena, s->donor);
    id_list reached = {0};

    for (uint32_t id = 1; id < s->donor->functions.count; id++) {
        if (!function_at(s->donor, id)->kernel || has_baked_context(s->donor, function_at(s->donor, id)))
            continue;
        call_graph_reach(&calls, id, &reached);
        for (size_t i = 0; i < reached.count; i++)
            context_free[reached.items[i]] = true;
    }
    return context_free;
}

static bool check_baked_contexts(struct splice *s)
{
    const bool *context_free = find_context_free(s);
    id_list reached = {0};

    for (uint32_t kernel = 1; kernel < s->target->functions.count; kernel++) {
        if (!function_at(s->target, kernel)->kernel || s->source[kernel])
            continue;
        call_graph_reach(splice_target_calls(s), kernel, &reached);
        for (size_t i = 0; i < reached.count; i++)
            if (s->source[reached.items[i]] && !context_free[s->source[reached.items[i]]])
                return refuse(s->err,
                              "device function " NAME_FORMAT " is already linked, and may use the shared memory or "
                              "literals of the kernels that it was linked with; replace " NAME_FORMAT " too, or "
                              "compile it with -rdc=true -cubin",
                              function_at(s->target, reached.items[i])->name, function_at(s->target, kernel)->name);
    }
    return true;
}

bool check_device_functions(struct splice *s)
{
    size_t first = 0;

    while (first < s->pair_count && function_at(s->target, s->pairs[first].target)->kernel)
        first++;
    if (first == s->pair_count)
        return true;

    const struct table cloned = find_clones(s);
    const char **ours = prototypes_by_function(s, s->target), **theirs = prototypes_by_function(s, s->donor);
    for (s->culprit = first; s->culprit < s->pair_count; s->culprit++) {
        const struct splice_pair *pair = &s->pairs[s->culprit];
        const struct function *function = function_at(s->target, pair->target);
        const char *before = ours[pair->target], *after = theirs[pair->donor];

        if (function->kernel)
            continue;
        if (cloned.entries && table_get(&cloned, span_of_text(name_key(s->arena, function->name))))
            return !splice_explain_copies(s->arena, s->target, function->name, s->err);
        if (all_callers_replaced(s, pair->target))
            continue;

        const char *original = copied_function(s->arena, s->target, function->symbol);
        if (original)
            return !splice_explain_copies(s->arena, s->target, original, s->err);
        if (!pair->separate)
            return refuse_without_separate(s, pair->target);
        if (before && after && before[0] && after[0] && !text_equal(before, after))
            return refuse(s->err,
                          "its parameters (prototype " NAME_FORMAT ") are not those that its callers pass (" NAME_FORMAT
                          "); keep the signature",
                          after, before);
    }
    return cubin_is_relocatable(s->donor) || check_baked_contexts(s);
}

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

/*
 * Callers through a pointer need not be replaced, since such a call keeps to the ABI. But the donor must take the
 * function's address too, which shows that it holds the source that makes the pointer.
 */
static bool all_callers_replaced(struct splice *s, const struct splice_pair *pair)
{
    const struct call_graph *calls = splice_target_calls(s);
    const id_list *callers = &calls->direct_callers[pair->target];

    for (size_t i = 0; i < callers->count; i++)
        if (!s->source[callers->items[i]])
            return false;
    return calls->address_taken[pair->target] ? splice_donor_calls(s)->address_taken[pair->donor] : callers->count > 0;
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

        const bool callers_follow = all_callers_replaced(s, pair);
        if (callers_follow && !splice_target_calls(s)->address_taken[pair->target])
            continue;

        const char *original = copied_function(s->arena, s->target, function->symbol);
        if (original)
            return !splice_explain_copies(s->arena, s->target, original, s->err);
        if (!pair->separate && !callers_follow)
            return refuse_without_separate(s, pair->target);
        if (before && after && before[0] && after[0] && !text_equal(before, after))
            return refuse(s->err,
                          "its parameters (prototype " NAME_FORMAT ") are not those that its callers pass (" NAME_FORMAT
                          "); keep the signature",
                          after, before);
    }
    return true;
}

static bool new_code_takes_address(const struct splice *s, uint32_t donor_function)
{
    struct call_row row;

    FOR_EACH_CALL_ROW (row, s->donor)
        if (row.group == REACHES_ADDRESS && symbol_function(s->donor, row.other) == donor_function &&
            s->destination[symbol_function(s->donor, row.function)])
            return true;
    return false;
}

/* A private copy has another address than its original, which code that stays may compare it with. */
bool check_copied_addresses(struct splice *s)
{
    for (size_t i = s->pair_count; i < s->moves.count; i++) {
        const struct move *copy = &s->moves.items[i];
        const uint32_t original = pairing_namesake(s->pairing, copy->donor);

        if (original && original != AMBIGUOUS && original != copy->result &&
            !function_at(s->result, original)->removed && splice_target_calls(s)->address_taken[original] &&
            new_code_takes_address(s, copy->donor))
            return refuse_as_compiled(s->err,
                                      "replace that too, or link the replacement first, as `cubinshim build` does",
                                      "it takes the address of " NAME_FORMAT ", which is not as the program has it",
                                      function_at(s->target, original)->name);
    }
    return true;
}

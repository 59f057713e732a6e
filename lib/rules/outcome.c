#include "rules/outcome.h"

#include "cubin/call_graph.h"
#include "cubin/names.h"
#include "splice/share_state.h"

static void add_splice(struct arena *arena, outcome_list *outcomes, struct outcome outcome, const struct cubin *before,
                       const struct cubin *after, uint32_t id)
{
    const struct function *old = function_at(before, id), *new = function_at(after, id);

    outcome.kind = OUTCOME_SPLICED;
    outcome.function = old->name;
    outcome.kernel = old->kernel;
    outcome.before = function_resources(before, old);
    outcome.after = function_resources(after, new);
    outcome.code_before = function_code_hash(before, old);
    outcome.code_after = function_code_hash(after, new);
    outcome.required_block = function_dimensions(after, new, ATTR_REQNTID);
    LIST_PUSH(arena, *outcomes, outcome);
}

void outcomes_add_splices(struct arena *arena, outcome_list *outcomes, struct outcome common,
                          const struct cubin *before, const struct cubin *after, const struct splice_pair *pairs,
                          size_t count)
{
    bool *replaced = ARENA_NEW(arena, bool, after->functions.count), device_functions = false;

    for (size_t i = 0; i < count; i++) {
        add_splice(arena, outcomes, common, before, after, pairs[i].target);
        replaced[pairs[i].target] = true;
        device_functions |= !function_at(before, pairs[i].target)->kernel;
    }
    if (!device_functions)
        return;

    struct call_graph calls = call_graph_build(arena, after);
    id_list reached = {0};
    common.indirect = true;
    for (uint32_t id = 1; id < before->functions.count; id++) {
        bool affected = false;

        if (replaced[id] || !function_at(before, id)->kernel)
            continue;
        call_graph_reach(&calls, id, &reached);
        for (size_t i = 0; i < reached.count; i++)
            affected |= replaced[reached.items[i]];
        if (affected)
            add_splice(arena, outcomes, common, before, after, id);
    }
}

text_list outcome_new_variables(struct arena *arena, const struct cubin *original, const struct cubin *donor,
                                const struct cubin *result)
{
    struct table defined = {0};
    text_list names = {0};

    for (uint32_t id = 1; id < donor->symbols.count; id++)
        if (state_is_global(donor, id) && !cubin_namesakes(arena, original, symbol_at(donor, id)->name))
            table_add(arena, &defined, span_of_text(name_key(arena, symbol_at(donor, id)->name)));
    for (uint32_t id = 1; defined.entries && id < result->symbols.count; id++)
        if (state_is_global(result, id) &&
            table_get(&defined, span_of_text(name_key(arena, symbol_at(result, id)->name))))
            LIST_PUSH(arena, names, symbol_at(result, id)->name);
    return names;
}

void outcome_keep_variables(struct arena *arena, struct outcome *outcome)
{
    const text_list borrowed = outcome->new_variables;

    outcome->new_variables = (text_list){0};
    for (size_t i = 0; i < borrowed.count; i++)
        LIST_PUSH(arena, outcome->new_variables, arena_strdup(arena, borrowed.items[i]));
}

static const char *verb_for(const struct outcome *outcome)
{
    if (outcome->indirect)
        return "calls the new code";
    return outcome->control ? "is the same" : "replaced";
}

static const char *splice_text(struct arena *arena, const struct outcome *outcome)
{
    const struct resources *before = &outcome->before, *after = &outcome->after;
    struct buffer text = {0};

    buffer_printf(arena, &text, "%s: %s %s (%s%s): %u -> %u bytes, %u -> %u registers, %u -> %u bytes shared",
                  outcome->file, outcome->function, verb_for(outcome), arch_name(outcome->arch).text,
                  outcome->from_ptx ? ", compiled from PTX" : "", before->code_size, after->code_size,
                  before->registers, after->registers, before->shared, after->shared);
    if (own_shape_is_given(&outcome->shape))
        buffer_printf(arena, &text, "; its launches are redirected, with %s", own_shape_text(arena, &outcome->shape));
    if (!extent_is_given(outcome->shape.block[0]) && after->largest_block < before->largest_block)
        buffer_printf(arena, &text, "; the largest block that fits falls from %u to %u threads", before->largest_block,
                      after->largest_block);
    return buffer_text(arena, &text);
}

const char *outcome_text(struct arena *arena, const struct outcome *outcome)
{
    if (outcome->kind == OUTCOME_SPLICED)
        return splice_text(arena, outcome);
    if (!outcome->function)
        return arena_printf(arena, "%s: not applied: %s", outcome->file, outcome->reason);
    return arena_printf(arena, "%s: %s not replaced: %s", outcome->file, outcome->function, outcome->reason);
}

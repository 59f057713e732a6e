/* What the matching rules share: looking at the target, and recording a verdict. */
#include "rules/selector.h"
#include "base/text.h"
#include "cubin/names.h"

#define NAMES_LISTED 4

struct identity selector_target_identity(struct selector *s, uint32_t donor_function)
{
    return function_identity(&s->identifier, pairing_namesake(&s->pairing, donor_function));
}

bool selector_conclude(struct selector *s, enum verdict verdict, const char *function, const char *reason)
{
    if (verdict == VERDICT_REFUSED || s->result.verdict < verdict) {
        s->result.verdict = verdict;
        s->result.function = function;
        s->result.reason = arena_strdup(s->arena, reason);
    }
    return verdict != VERDICT_REFUSED;
}

enum fit selector_fit_pin(struct selector *s, const struct pin *pin, uint32_t id, bool *met)
{
    return pin_fit(pin, &s->identifier, pairing_namesake(&s->pairing, id), met);
}

const char *selector_names(struct selector *s, const id_list *functions)
{
    text_list names = {0};

    for (size_t i = 0; i < functions->count; i++)
        LIST_PUSH(s->arena, names, selector_target(s, functions->items[i])->name);
    return text_join(s->arena, &names, NAMES_LISTED);
}

bool selector_refuse_with_template(struct selector *s, const struct candidates *c, const id_list *functions,
                                   const char *function, const char *reason)
{
    struct template wanted = {.replacement = s->rule->replacement->name, .shape = c->template.shape};

    memcpy(wanted.promised, c->template.promised, sizeof wanted.promised);
    for (size_t i = 0; i < functions->count; i++) {
        const char *name = selector_target(s, functions->items[i])->name;

        LIST_PUSH(s->arena, wanted.functions, glob_for_name(s->arena, name));
        LIST_PUSH(s->arena, wanted.pin.hashes, selector_target_identity(s, functions->items[i]));
        wanted.promised[PROMISE_SAME_CAPTURES] |= name_holds_closure(name);
    }
    return selector_conclude(
        s, VERDICT_REFUSED, function,
        arena_printf(s->arena, "%s cubinshim.yaml: templates: [%s]", reason, template_text(s->arena, &wanted)));
}

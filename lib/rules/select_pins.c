/* Makes sure that a function of the program is the one that the file was made for, and not only a namesake. */
#include "base/hash.h"
#include "cubin/names.h"
#include "rules/selector.h"

static const char *target_pin(struct selector *s, uint32_t donor_function)
{
    return identity_text(s->arena, selector_target_identity(s, donor_function));
}

/* Notes the body that the donor's function would replace. True if `label` has come with another one. */
static bool other_body_seen(struct selector *s, const char *label, uint32_t id)
{
    if (!s->host->other_body_seen)
        return false;

    const struct identity identity = selector_target_identity(s, id);
    return s->host->other_body_seen(s->host->context, label, s->site->arch, identity.code ^ identity.reach);
}

bool selector_check_loose_pins(struct selector *s, const struct candidates *c)
{
    uint32_t doubtful = 0;

    for (size_t i = 0; i < c->loosely_pinned.count; i++) {
        const uint32_t id = c->loosely_pinned.items[i];
        const char *label =
            arena_printf(s->arena, HASH_FORMAT " %d %s", function_code_hash(s->pairing.target, selector_target(s, id)),
                         cubin_is_relocatable(s->pairing.target), name_key(s->arena, selector_target(s, id)->name));

        if (other_body_seen(s, label, id) && !doubtful)
            doubtful = id;
    }
    return !doubtful || selector_refuse_with_template(
                            s, c, &c->changed, selector_target(s, doubtful)->name,
                            "its pin is a code hash alone, which also fits a namesake with other data or callees "
                            "that came first, and may have been replaced by mistake; `cubinshim inspect -f HASH` "
                            "gives the whole pin of each; to replace this one, pin it in");
}

/* Why the name alone does not say which code is meant, or NULL. */
static const char *why_pin_is_needed(struct selector *s, uint32_t id)
{
    const struct cubin *target = s->pairing.target;
    const struct function *function = selector_target(s, id);

    if (symbol_is_local(symbol_at(target, function->symbol)) || name_is_static(function->name))
        return "it is static or in an anonymous namespace, so other files may use the same name";
    if (function_dimensions(target, function, ATTR_REQNTID).x)
        return "it requires a block size, as do the many specialisations to which Triton, Inductor and XLA give one "
               "name";
    if (!name_is_mangled(function->name) && other_body_seen(s, function->name, id))
        return "this name has come with another body before";
    return NULL;
}

bool selector_check_names(struct selector *s, const struct candidates *c, const id_list *functions)
{
    const struct template *note = s->result.donor->note;

    for (size_t i = 0; i < functions->count; i++) {
        const char *name = selector_target(s, functions->items[i])->name;
        const char *why =
            c->template.pin.kind == PIN_NONE && !s->host->pinned ? why_pin_is_needed(s, functions->items[i]) : NULL;

        if (name_holds_closure(name) && !c->template.promised[PROMISE_SAME_CAPTURES])
            return selector_refuse_with_template(
                s, c, functions, name,
                arena_printf(
                    s->arena,
                    "it holds a lambda, and an edit can reorder a lambda's captures or renumber it while the "
                    "host still passes the old ones; %s in",
                    note && note->promised[PROMISE_SAME_CAPTURES]
                        ? "the configuration withdraws the file's `same_captures`, so restore that"
                        : "`cubinshim build --original` checks that, or vouch for it with --same-captures, or"));
        if (why)
            return selector_refuse_with_template(s, c, functions, name,
                                                 arena_printf(s->arena, "%s; to replace this one, pin it in", why));
    }
    return true;
}

static bool all_hashes_are_met(struct selector *s, const struct candidates *c)
{
    const struct pin *pin = &c->template.pin;
    bool *met = ARENA_NEW(s->arena, bool, pin->hashes.count);

    for (size_t i = 0; i < c->changed.count; i++)
        selector_fit_pin(s, pin, c->changed.items[i], met);
    for (size_t i = 0; i < c->same.count; i++)
        selector_fit_pin(s, pin, c->same.items[i], met);
    for (size_t i = 0; i < pin->hashes.count; i++)
        if (!met[i])
            return false;
    return true;
}

bool selector_check_pins(struct selector *s, const struct candidates *c)
{
    const struct pin *pin = &c->template.pin;

    if (!c->unpinned.count)
        return true;

    const uint32_t stray = c->unpinned.items[0];
    s->result.other_code |= !c->changed.count;
    if (!c->changed.count)
        return selector_conclude(
            s, VERDICT_MISSED, selector_target(s, stray)->name,
            arena_printf(s->arena,
                         "the program's has another code hash, %s, than the one it is pinned to; build "
                         "against this program, or change the pin",
                         target_pin(s, stray)));

    /*
     * A user's hashes that are all met have picked their functions. Otherwise the module is only in part the version
     * that the file was made for.
     */
    return (pin->kind == PIN_HASHES && !c->template.from_build && all_hashes_are_met(s, c)) ||
           selector_conclude(
               s, VERDICT_REFUSED, selector_target(s, stray)->name,
               arena_printf(s->arena,
                            "its code hash %s is not the pinned one, though that of %s is, and a file "
                            "applies whole or not at all; build against this program, or list the functions",
                            target_pin(s, stray), selector_names(s, &c->changed)));
}

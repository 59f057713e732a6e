#include "rules/select.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/names.h"
#include "cubin/source_files.h"
#include "rules/namesakes.h"

#define NAMES_LISTED 4

struct selector {
    struct arena *arena;
    const struct rule *rule;
    const struct rules *rules;
    const struct plan_host *host;
    const struct site *site;
    struct identifier identifier; /* of the target */
    struct pairing pairing;
    struct selection result;
    bool *taken; /* by donor function id */
};

/* The functions that one template takes up. */
struct candidates {
    struct template template;
    bool given; /* by the configuration, the note or the command */
    /* Donor function ids. */
    id_list changed, same;
    id_list unpinned;       /* they differ, but so does the code that they would replace */
    id_list loosely_pinned; /* those among `changed` of which the pin knows only the code hash */
};

static const struct function *target_of(struct selector *s, uint32_t donor_function)
{
    return function_at(s->pairing.target, pairing_namesake(&s->pairing, donor_function));
}

static struct identity target_identity(struct selector *s, uint32_t donor_function)
{
    return function_identity(&s->identifier, pairing_namesake(&s->pairing, donor_function));
}

static const char *target_pin(struct selector *s, uint32_t donor_function)
{
    return identity_text(s->arena, target_identity(s, donor_function));
}

static bool conclude(struct selector *s, enum verdict verdict, const char *function, const char *reason)
{
    if (verdict == VERDICT_REFUSED || s->result.verdict < verdict) {
        s->result.verdict = verdict;
        s->result.function = function;
        s->result.reason = arena_strdup(s->arena, reason);
    }
    return verdict != VERDICT_REFUSED;
}

static enum fit fit_pin(struct selector *s, const struct pin *pin, uint32_t id, bool *met)
{
    return pin_fit(pin, &s->identifier, pairing_namesake(&s->pairing, id), met);
}

static bool template_takes(struct arena *arena, const struct template *template, const char *ours, const char *theirs)
{
    return template_selects(arena, template, ours) || template_selects(arena, template, theirs);
}

/* A device function with no namesake may still be in the target, copied into its kernels. */
static bool check_absent(struct selector *s, const struct candidates *c, const struct function *function)
{
    struct error err;

    if (function->kernel || (!c->template.functions.count && !replacement_lacks_kernels(s->rule->replacement)) ||
        !template_selects(s->arena, &c->template, function->name) ||
        !splice_explain_copies(s->arena, s->pairing.target, function->name, &err))
        return true;
    return conclude(s, VERDICT_REFUSED, function->name, err.text);
}

static bool refuse_ambiguity(struct selector *s, const struct function *function)
{
    return conclude(s, VERDICT_REFUSED, function->name,
                    table_get(&s->pairing.target->names, span_of_text(function->name))
                        ? "several functions of the module have this very name, so only a rebuild can apply the edit"
                        : "several functions of the module have this name, apart from what changes from build to "
                          "build; give it one's exact name with `cubinshim build --as`");
}

static text_list kernel_names(struct arena *arena, const struct cubin *cubin)
{
    text_list names = {0};

    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (function_at(cubin, id)->kernel)
            LIST_PUSH(arena, names, function_at(cubin, id)->name);
    return names;
}

/* A shape alone changes a kernel, but only one that it is surely meant for: a file may hold unedited ones too. */
static bool shapes_every_kernel(struct selector *s, const struct template *template)
{
    if (!own_shape_is_given(&template->shape))
        return false;

    const text_list kernels = kernel_names(s->arena, s->pairing.donor);
    return template->functions.count || count_definitions(s->arena, &kernels) == 1;
}

static bool sort_candidates(struct selector *s, struct candidates *c)
{
    const struct cubin *donor = s->pairing.donor;
    const struct pin *pin = &c->template.pin;
    const bool reshapes = shapes_every_kernel(s, &c->template);

    for (uint32_t id = 1; id < donor->functions.count; id++) {
        const struct function *function = function_at(donor, id);
        const uint32_t namesake = pairing_namesake(&s->pairing, id);

        /* The compiler's helpers come with their callers. */
        if (text_starts_with(function->name, "__cuda_") || name_is_padding(function->name))
            continue;
        if (!namesake && !check_absent(s, c, function))
            return false;
        if (!namesake ||
            !template_takes(s->arena, &c->template, namesake == AMBIGUOUS ? function->name : target_of(s, id)->name,
                            function->name))
            continue;
        if (namesake == AMBIGUOUS)
            return refuse_ambiguity(s, function);

        const bool changed =
            (reshapes && function->kernel) || pairing_compare(&s->pairing, id)->likeness == LIKENESS_CHANGED;
        const enum fit fit = fit_pin(s, pin, id, NULL);
        id_list *list = fit >= FITS_CODE_HASH        ? (changed ? &c->changed : &c->same)
                        : fit == FITS_NOT && changed ? &c->unpinned
                                                     : NULL;
        if (list)
            LIST_PUSH(s->arena, *list, id);
        if (changed && fit == FITS_CODE_HASH)
            LIST_PUSH(s->arena, c->loosely_pinned, id);
    }
    return true;
}

static const char *names_of(struct selector *s, const id_list *functions)
{
    text_list names = {0};

    for (size_t i = 0; i < functions->count; i++)
        LIST_PUSH(s->arena, names, target_of(s, functions->items[i])->name);
    return text_join(s->arena, &names, NAMES_LISTED);
}

static bool refuse_with_template(struct selector *s, const struct candidates *c, const id_list *functions,
                                 const char *function, const char *reason)
{
    struct template wanted = {.replacement = s->rule->replacement->name, .shape = c->template.shape};

    memcpy(wanted.promised, c->template.promised, sizeof wanted.promised);
    for (size_t i = 0; i < functions->count; i++) {
        const char *name = target_of(s, functions->items[i])->name;

        LIST_PUSH(s->arena, wanted.functions, glob_for_name(s->arena, name));
        LIST_PUSH(s->arena, wanted.pin.hashes, target_identity(s, functions->items[i]));
        wanted.promised[PROMISE_SAME_CAPTURES] |= name_holds_closure(name);
    }
    return conclude(
        s, VERDICT_REFUSED, function,
        arena_printf(s->arena, "%s cubinshim.yaml: templates: [%s]", reason, template_text(s->arena, &wanted)));
}

/* Notes the body that the donor's function would replace. True if `label` has come with another one. */
static bool other_body_seen(struct selector *s, const char *label, uint32_t id)
{
    if (!s->host->other_body_seen)
        return false;

    const struct identity identity = target_identity(s, id);
    return s->host->other_body_seen(s->host->context, label, s->site->arch, identity.code ^ identity.reach);
}

/* A code hash alone is good until a second body turns up that it fits too. */
static bool check_loose_pins(struct selector *s, const struct candidates *c)
{
    uint32_t doubtful = 0;

    for (size_t i = 0; i < c->loosely_pinned.count; i++) {
        const uint32_t id = c->loosely_pinned.items[i];
        const char *label =
            arena_printf(s->arena, HASH_FORMAT " %d %s", function_code_hash(s->pairing.target, target_of(s, id)),
                         cubin_is_relocatable(s->pairing.target), name_key(s->arena, target_of(s, id)->name));

        if (other_body_seen(s, label, id) && !doubtful)
            doubtful = id;
    }
    return !doubtful ||
           refuse_with_template(s, c, &c->changed, target_of(s, doubtful)->name,
                                "its pin is a code hash alone, which also fits a namesake with other data or callees "
                                "that came first, and may have been replaced by mistake; `cubinshim inspect -f HASH` "
                                "gives the whole pin of each; to replace this one, pin it in");
}

/* Why the name alone does not say which code is meant, or NULL. */
static const char *why_pin_is_needed(struct selector *s, uint32_t id)
{
    const struct cubin *target = s->pairing.target;
    const struct function *function = target_of(s, id);

    if (symbol_is_local(symbol_at(target, function->symbol)) || name_is_static(function->name))
        return "it is static or in an anonymous namespace, so other files may use the same name";
    if (function_dimensions(target, function, ATTR_REQNTID).x)
        return "it requires a block size, as do the many specialisations to which Triton, Inductor and XLA give one "
               "name";
    if (!name_is_mangled(function->name) && other_body_seen(s, function->name, id))
        return "this name has come with another body before";
    return NULL;
}

static bool check_names(struct selector *s, const struct candidates *c, const id_list *functions)
{
    const struct template *note = s->result.donor->note;

    for (size_t i = 0; i < functions->count; i++) {
        const char *name = target_of(s, functions->items[i])->name;
        const char *why =
            c->template.pin.kind == PIN_NONE && !s->host->pinned ? why_pin_is_needed(s, functions->items[i]) : NULL;

        if (name_holds_closure(name) && !c->template.promised[PROMISE_SAME_CAPTURES])
            return refuse_with_template(
                s, c, functions, name,
                arena_printf(
                    s->arena,
                    "it holds a lambda, and an edit can reorder a lambda's captures or renumber it while the "
                    "host still passes the old ones; %s in",
                    note && note->promised[PROMISE_SAME_CAPTURES]
                        ? "the configuration withdraws the file's `same_captures`, so restore that"
                        : "`cubinshim build --original` checks that, or vouch for it with --same-captures, or"));
        if (why)
            return refuse_with_template(s, c, functions, name,
                                        arena_printf(s->arena, "%s; to replace this one, pin it in", why));
    }
    return true;
}

/* An edited device function changes the kernels that call it, so it is they that are counted. */
static size_t count_edits(struct selector *s, const id_list *changed)
{
    text_list kernels = {0};

    for (size_t i = 0; i < changed->count; i++)
        if (target_of(s, changed->items[i])->kernel)
            LIST_PUSH(s->arena, kernels, target_of(s, changed->items[i])->name);
    return kernels.count ? count_definitions(s->arena, &kernels) : changed->count;
}

static bool check_pins(struct selector *s, const struct candidates *c)
{
    const struct pin *pin = &c->template.pin;
    bool all_hashes_met = pin->kind == PIN_HASHES && !c->template.from_build;

    if (!c->unpinned.count)
        return true;

    const uint32_t stray = c->unpinned.items[0];
    s->result.other_code |= !c->changed.count;
    if (!c->changed.count)
        return conclude(s, VERDICT_MISSED, target_of(s, stray)->name,
                        arena_printf(s->arena,
                                     "the program's has another code hash, %s, than the one it is pinned to; build "
                                     "against this program, or change the pin",
                                     target_pin(s, stray)));

    /* Hashes that all match pick their functions. Otherwise the module is half the version that the file was made for.
     */
    bool *met = ARENA_NEW(s->arena, bool, pin->hashes.count);
    for (size_t i = 0; all_hashes_met && i < c->changed.count + c->same.count; i++)
        fit_pin(s, pin, i < c->changed.count ? c->changed.items[i] : c->same.items[i - c->changed.count], met);
    for (size_t i = 0; all_hashes_met && i < pin->hashes.count; i++)
        all_hashes_met = met[i];
    return all_hashes_met ||
           conclude(s, VERDICT_REFUSED, target_of(s, stray)->name,
                    arena_printf(s->arena,
                                 "its code hash %s is not the pinned one, though that of %s is, and a file "
                                 "applies whole or not at all; build against this program, or list the functions",
                                 target_pin(s, stray), names_of(s, &c->changed)));
}

static bool take(struct selector *s, const struct template *template, const id_list *functions)
{
    bool any_kernel = false;

    for (size_t i = 0; i < functions->count; i++) {
        const uint32_t id = functions->items[i];
        const struct own_shape shape = target_of(s, id)->kernel ? template->shape : (struct own_shape){0};

        if (s->taken[id] && !own_shape_equal(&s->result.shapes[id], &shape))
            return conclude(s, VERDICT_REFUSED, target_of(s, id)->name,
                            "two templates give it different launch shapes; let `functions` name it in only one");
        any_kernel |= target_of(s, id)->kernel;
        s->result.shapes[id] = shape;
        if (!s->taken[id])
            LIST_PUSH(s->arena, s->result.pairs,
                      (struct splice_pair){pairing_namesake(&s->pairing, id), id,
                                           template->promised[PROMISE_EXACT_SIZE], template->promised[PROMISE_SEPARATE],
                                           extent_is_given(shape.block[0])});
        s->taken[id] = true;
    }
    if (own_shape_is_given(&template->shape) && !any_kernel)
        return conclude(s, VERDICT_REFUSED, target_of(s, functions->items[0])->name,
                        "it is a device function, and a launch shape is a kernel's; put the kernels that are to get "
                        "the shape in the file, and in `functions`");
    s->result.shaped |= own_shape_is_given(&template->shape);
    s->result.independent &= template->promised[PROMISE_INDEPENDENT];
    s->result.verdict = VERDICT_SELECTED;
    return true;
}

static bool nothing_differs(struct selector *s)
{
    for (uint32_t id = 1; id < s->pairing.donor->functions.count; id++)
        if (pairing_namesake(&s->pairing, id) && pairing_compare(&s->pairing, id)->likeness == LIKENESS_CHANGED)
            return false;
    return true;
}

static bool take_control(struct selector *s, const struct candidates *c)
{
    id_list kernels = {0};

    for (size_t i = 0; i < c->same.count; i++)
        if (target_of(s, c->same.items[i])->kernel)
            LIST_PUSH(s->arena, kernels, c->same.items[i]);
    s->result.control |= kernels.count > 0;
    return !kernels.count || take(s, &c->template, &kernels);
}

/* `build` has tried every way to compile its own files, so it is no way out for them. */
const char *way_out_for(const struct site *site, const struct donor *donor, const struct error *err)
{
    if (!donor->note || !donor->note->from_build)
        return err->recompile_advice;
    if (site->spliced)
        return "another file has changed this module first, so make both edits in one source file";
    return cubin_joins_files(site->cubin) && cubin_is_relocatable(donor->cubin)
               ? "unless the file was made for another version of the program, " LINK_WHOLE_MODULE
               : "unless the file was made for another version of the program, only a rebuild of the program can apply "
                 "this edit";
}

static bool check_modules(struct selector *s, const char *function)
{
    struct error err;

    if (splice_check_modules(s->pairing.target, s->pairing.donor, &err) && pairing_check_variables(&s->pairing, &err))
        return true;
    if (err.recompile_advice)
        error_add_way_out(&err, way_out_for(s->site, s->result.donor, &err));
    return conclude(s, VERDICT_REFUSED, function, err.text);
}

static bool apply_template(struct selector *s, const struct template *configured)
{
    const struct template *note = s->result.donor->note;
    struct candidates c = {.template = template_merge(note, configured), .given = note || configured};

    if (c.template.arch.sm && !arch_fits(c.template.arch, s->site->arch) &&
        !site_serves_device(s->site, s->host, c.template.arch))
        return true;
    if (s->host->pinned && !note)
        c.template.pin.kind = PIN_ANY;
    if (!sort_candidates(s, &c) || !check_pins(s, &c))
        return false;
    if (!c.changed.count && !c.same.count)
        return true;

    const char *first = target_of(s, c.changed.count ? c.changed.items[0] : c.same.items[0])->name;
    if (c.template.pin.module && c.template.pin.module != cubin_kernels_hash(s->arena, s->pairing.target)) {
        s->result.other_code = true;
        return conclude(
            s, VERDICT_MISSED, first,
            "it is pinned to a module with other kernels than this one; build against this program, or change the pin");
    }
    if (!check_modules(s, first))
        return false;
    if (!c.changed.count && own_shape_is_given(&c.template.shape))
        return conclude(s, VERDICT_MISSED, first,
                        "there is no difference from the program's code; name the kernels that are to get the launch "
                        "shape in `functions`");
    if (!c.changed.count)
        return s->rules->control && nothing_differs(s)
                   ? take_control(s, &c)
                   : conclude(s, VERDICT_MISSED, first, "there is no difference from the program's code");

    if (!c.given && count_edits(s, &c.changed) > 1)
        return refuse_with_template(
            s, &c, &c.changed, NULL,
            arena_printf(s->arena,
                         "it changes %zu functions (%s), which often means other compiler flags "
                         "than the program's; use the same flags, or keep those that you mean "
                         "and put this in",
                         c.changed.count, names_of(s, &c.changed)));
    return check_names(s, &c, &c.changed) && check_loose_pins(s, &c) && take(s, &c.template, &c.changed);
}

/* The rest of an edit must not apply without the kernel whose mangled name it changed. */
static void check_signatures(struct selector *s)
{
    const struct cubin *donor = s->pairing.donor;
    bool all_paired = true;

    for (uint32_t id = 1; id < donor->functions.count; id++)
        all_paired &= !function_at(donor, id)->kernel || pairing_namesake(&s->pairing, id);
    if (all_paired || s->result.verdict == VERDICT_REFUSED || (s->result.other_code && !s->result.pairs.count))
        return;

    const text_list ours = kernel_names(s->arena, s->pairing.target), theirs = kernel_names(s->arena, donor);
    const renaming_list renamings = find_renamings(s->arena, &theirs, &ours);
    const char *function, *reason = rule_explain_renaming(s->arena, s->rule, &renamings, s->site, s->host, &function);
    if (!reason)
        return;
    /* Where nothing is replaced, the file may be meant for another module. */
    s->result.verdict = s->result.verdict == VERDICT_SELECTED ? VERDICT_REFUSED : VERDICT_MISSED;
    s->result.function = function;
    s->result.reason = reason;
}

struct selection select_functions(struct arena *arena, const struct rule *rule, const struct donor *donor,
                                  const struct site *site, const struct rules *rules, const struct plan_host *host)
{
    struct selector s = {.arena = arena,
                         .rule = rule,
                         .rules = rules,
                         .host = host,
                         .site = site,
                         .identifier = {.arena = arena, .cubin = site->cubin}};

    s.result = (struct selection){.donor = donor, .independent = true};
    s.pairing = pairing_begin(arena, site->cubin, s.result.donor->cubin);
    s.taken = ARENA_NEW(arena, bool, s.result.donor->cubin->functions.count);
    s.result.shapes = ARENA_NEW(arena, struct own_shape, s.result.donor->cubin->functions.count);
    for (size_t i = 0; i < max64(rule->templates.count, 1); i++)
        if (!apply_template(&s, rule->templates.count ? rule->templates.items[i] : NULL))
            break;
    s.result.control &= !s.result.shaped;
    check_signatures(&s);
    return s.result;
}

#include "rules/select.h"

#include "cubin/names.h"
#include "cubin/source_files.h"
#include "rules/namesakes.h"
#include "rules/selector.h"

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
    return selector_conclude(s, VERDICT_REFUSED, function->name, err.text);
}

static bool refuse_ambiguity(struct selector *s, const struct function *function)
{
    return selector_conclude(
        s, VERDICT_REFUSED, function->name,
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

/* Fills the lists of `c` with the functions that its template selects. */
static bool sort_candidates(struct selector *s, struct candidates *c)
{
    const struct cubin *donor = s->pairing.donor;
    const struct pin *pin = &c->template.pin;
    const bool reshapes = shapes_every_kernel(s, &c->template);

    for (uint32_t id = 1; id < donor->functions.count; id++) {
        const struct function *function = function_at(donor, id);
        const uint32_t namesake = pairing_namesake(&s->pairing, id);

        /* The compiler's helpers come with their callers. */
        if (name_is_compiler_helper(function->name) || name_is_padding(function->name))
            continue;
        if (!namesake && !check_absent(s, c, function))
            return false;
        if (!namesake ||
            !template_takes(s->arena, &c->template,
                            namesake == AMBIGUOUS ? function->name : selector_target(s, id)->name, function->name))
            continue;
        if (namesake == AMBIGUOUS)
            return refuse_ambiguity(s, function);

        const bool changed =
            (reshapes && function->kernel) || pairing_compare(&s->pairing, id)->likeness == LIKENESS_CHANGED;
        const enum fit fit = selector_fit_pin(s, pin, id, NULL);
        if (fit >= FITS_CODE_HASH && changed)
            LIST_PUSH(s->arena, c->changed, id);
        else if (fit >= FITS_CODE_HASH)
            LIST_PUSH(s->arena, c->same, id);
        else if (fit == FITS_NOT && changed)
            LIST_PUSH(s->arena, c->unpinned, id);
        if (changed && fit == FITS_CODE_HASH)
            LIST_PUSH(s->arena, c->loosely_pinned, id);
    }
    return true;
}

/* An edited device function changes the kernels that call it, so it is they that are counted. */
static size_t count_edits(struct selector *s, const id_list *changed)
{
    text_list kernels = {0};

    for (size_t i = 0; i < changed->count; i++)
        if (selector_target(s, changed->items[i])->kernel)
            LIST_PUSH(s->arena, kernels, selector_target(s, changed->items[i])->name);
    return kernels.count ? count_definitions(s->arena, &kernels) : changed->count;
}

static bool take(struct selector *s, const struct template *template, const id_list *functions)
{
    bool any_kernel = false;

    for (size_t i = 0; i < functions->count; i++) {
        const uint32_t id = functions->items[i];
        const struct own_shape shape = selector_target(s, id)->kernel ? template->shape : (struct own_shape){0};

        if (s->taken[id] && !own_shape_equal(&s->result.shapes[id], &shape))
            return selector_conclude(
                s, VERDICT_REFUSED, selector_target(s, id)->name,
                "two templates give it different launch shapes; let `functions` name it in only one");
        any_kernel |= selector_target(s, id)->kernel;
        s->result.shapes[id] = shape;
        if (!s->taken[id])
            LIST_PUSH(s->arena, s->result.pairs,
                      (struct splice_pair){pairing_namesake(&s->pairing, id), id,
                                           template->promised[PROMISE_EXACT_SIZE], template->promised[PROMISE_SEPARATE],
                                           extent_is_given(shape.block[0])});
        s->taken[id] = true;
    }
    if (own_shape_is_given(&template->shape) && !any_kernel)
        return selector_conclude(
            s, VERDICT_REFUSED, selector_target(s, functions->items[0])->name,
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

/* Under A/B, a file that changes nothing is timed against the original, to show how large the noise is. */
static bool take_control(struct selector *s, const struct candidates *c)
{
    id_list kernels = {0};

    for (size_t i = 0; i < c->same.count; i++)
        if (selector_target(s, c->same.items[i])->kernel)
            LIST_PUSH(s->arena, kernels, c->same.items[i]);
    s->result.control |= kernels.count > 0;
    return !kernels.count || take(s, &c->template, &kernels);
}

/* For a template whose functions are all as the program has them. `first` names one of them. */
static bool conclude_unchanged(struct selector *s, const struct candidates *c, const char *first)
{
    if (own_shape_is_given(&c->template.shape))
        return selector_conclude(
            s, VERDICT_MISSED, first,
            "there is no difference from the program's code; name the kernels that are to get the launch "
            "shape in `functions`");
    if (s->rules->control && nothing_differs(s))
        return take_control(s, c);
    return selector_conclude(s, VERDICT_MISSED, first, "there is no difference from the program's code");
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
    return selector_conclude(s, VERDICT_REFUSED, function, err.text);
}

/* `configured` is NULL for a file that the configuration does not name. False once the file is refused. */
static bool apply_template(struct selector *s, const struct template *configured)
{
    const struct template *note = s->result.donor->note;
    struct candidates c = {.template = template_merge(note, configured), .given = note || configured};

    if (c.template.arch.sm && !arch_fits(c.template.arch, s->site->arch) &&
        !site_serves_device(s->site, s->host, c.template.arch))
        return true;
    if (s->host->pinned && !note)
        c.template.pin.kind = PIN_ANY;
    if (!sort_candidates(s, &c) || !selector_check_pins(s, &c))
        return false;
    if (!c.changed.count && !c.same.count)
        return true;

    const char *first = selector_target(s, c.changed.count ? c.changed.items[0] : c.same.items[0])->name;
    if (c.template.pin.module && c.template.pin.module != cubin_kernels_hash(s->arena, s->pairing.target)) {
        s->result.other_code = true;
        return selector_conclude(
            s, VERDICT_MISSED, first,
            "it is pinned to a module with other kernels than this one; build against this program, or change the pin");
    }
    if (!check_modules(s, first))
        return false;
    if (!c.changed.count)
        return conclude_unchanged(s, &c, first);
    if (!c.given && count_edits(s, &c.changed) > 1)
        return selector_refuse_with_template(
            s, &c, &c.changed, NULL,
            arena_printf(s->arena,
                         "it changes %zu functions (%s), which often means other compiler flags "
                         "than the program's; use the same flags, or keep those that you mean "
                         "and put this in",
                         c.changed.count, selector_names(s, &c.changed)));
    return selector_check_names(s, &c, &c.changed) && selector_check_loose_pins(s, &c) &&
           take(s, &c.template, &c.changed);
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

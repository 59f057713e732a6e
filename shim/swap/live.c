#include "swap/live.h"

#include "base/hash.h"
#include "base/text.h"
#include "driver/driver.h"
#include "graphs/graphs.h"
#include "host/tally.h"
#include "replacements/ledger.h"
#include "report/events.h"
#include "report/log.h"
#include "rules/plan.h"
#include "swap/loans.h"
#include "swap/versions.h"
#include "timing/measures.h"

#define SEVERAL_KERNELS 1u
#define MAY_DEPEND "the file changes several kernels, which may depend on each other; set `independent` if they do not"

/* From a file's hash to the name of the one kernel that it changes, in whichever module. */
static struct tally_cell changed_kernels[1 << 12];

struct update {
    struct arena *arena;
    const struct snapshot *snapshot;
    struct table wanted_keys; /* hashes of the keys in the rules */
    struct table unusable;    /* names of the files that are torn or untrusted */
};

struct planned {
    struct module *module;
    struct plan plan;
    loan_list loans;
    bool made;
};

static void count_kernels(const outcome_list *outcomes)
{
    for (const struct outcome *o = outcomes->items; o && o < outcomes->items + outcomes->count; o++) {
        struct tally_cell *cell = outcome_splices_kernel(o) ? TALLY_FIND(changed_kernels, o->file_hash, true) : NULL;
        const uint64_t name = cell ? hash_bytes(span_of_text(o->function)) : 0;
        uint64_t first = 0;

        if (cell && !atomic_compare_exchange_strong(&cell->value, &first, name) && first != name)
            cell->value = SEVERAL_KERNELS;
    }
}

/* A new producer must not meet an old consumer. */
static bool must_change_together(const struct outcome *outcome)
{
    const struct tally_cell *cell = outcome ? TALLY_FIND(changed_kernels, outcome->file_hash, false) : NULL;

    return outcome && !outcome->independent && !outcome->control && (!cell || cell->value == SEVERAL_KERNELS);
}

/* The splice that the kernel's launches run now, or NULL for the program's own code. */
static const struct outcome *running_splice(const struct kernel *kernel)
{
    const struct variant *variant = kernel->variant;

    return !variant ? kernel->splice : variant->outcome.file_hash ? &variant->outcome : NULL;
}

static void refuse_live(const struct update *u, const struct outcome *subject, bool reverts, const char *why)
{
    const struct outcome refusal = {
        .kind = OUTCOME_REFUSED,
        .file = subject->file,
        .file_hash = subject->file_hash,
        .function = subject->function,
        .reason = arena_printf(u->arena, "%s; a new run without `ab` applies the change at load", why)};

    say_once(LOG_ERROR, "%s: %s not %s: %s", refusal.file, refusal.function, reverts ? "reverted" : "swapped",
             refusal.reason);
    event_outcome("refusal", &refusal);
    ledger_remember(&refusal);
}

static struct variant *make_variant(const struct planned *p, struct kernel *kernel, const struct outcome *outcome,
                                    struct error *err)
{
    struct version *version = module_version(p->module, p->plan.image, &p->loans, err);

    return version ? version_variant(version, kernel, outcome, err) : NULL;
}

/* Whether the module that the program loaded has this code, and the variables that it would use. */
static bool is_as_loaded(const struct planned *p, const struct kernel *kernel, const struct outcome *wanted)
{
    for (size_t i = 0; wanted && wanted->new_variables.count && i < p->loans.count; i++)
        if (p->loans.items[i].lender)
            return false;
    return (wanted ? wanted->file_hash : 0) == (kernel->splice ? kernel->splice->file_hash : 0);
}

/* `wanted` is NULL for the program's own code. */
static void change_kernel(const struct update *u, const struct planned *p, struct kernel *kernel,
                          const struct outcome *wanted)
{
    const struct outcome *running = running_splice(kernel), *subject = wanted ? wanted : running;
    const uint64_t hash = wanted ? wanted->file_hash : 0;
    const struct variant *old = kernel->variant;
    struct variant *variant = NULL;
    struct error err;

    if (hash == (running ? running->file_hash : 0))
        return;
    if (must_change_together(wanted) || must_change_together(running)) {
        refuse_live(u, subject, !wanted, MAY_DEPEND);
        return;
    }

    const struct outcome revert = {.kind = OUTCOME_SPLICED, .file = subject->file, .function = kernel->name};
    if (!is_as_loaded(p, kernel, wanted) && !(variant = make_variant(p, kernel, wanted ? wanted : &revert, &err))) {
        refuse_live(u, subject, !wanted, err.text);
        return;
    }
    if (variant && variant->measure)
        measure_resume(variant->measure, kernel);
    kernel_set_variant(kernel, variant);
    if (old && old->measure && !(variant && variant->measure == old->measure))
        measure_end(old->measure);
    if (wanted) {
        say(LOG_INFO, "%s; %s", outcome_text(u->arena, wanted),
            process_if_started()->ab ? "it now alternates with the original" : "swapped live");
        ledger_remember(wanted);
    } else {
        say(LOG_INFO, "%s: %s reverted to the program's own code", revert.file, kernel->name);
    }
    event_outcome(wanted ? "swap" : "revert", wanted ? wanted : &revert);
    graphs_warn(kernel);
}

static bool file_is_kept(const struct update *u, const struct plan *plan, const char *file)
{
    for (size_t i = 0; i < plan->outcomes.count; i++)
        if (plan->outcomes.items[i].kind == OUTCOME_REFUSED && text_equal(plan->outcomes.items[i].file, file))
            return true;
    return table_get(&u->unusable, span_of_text(file));
}

static struct kernel *kernel_named(const struct update *u, struct module *module, const char *name)
{
    struct kernel *kernel = module_kernel(module, name);

    if (!kernel)
        arena_exhausted(u->arena);
    return kernel;
}

/* The kernels that do not run the program's own code now. */
static text_list changed_kernels_of(const struct update *u, const struct module *module)
{
    text_list names = {0};

    for (size_t i = 0; i < module->splices.count; i++)
        if (module->splices.items[i].kernel)
            LIST_PUSH(u->arena, names, module->splices.items[i].function);
    for (const struct version *version = module->versions; version; version = version->next)
        for (const struct variant *variant = version->variants; variant; variant = variant->next)
            if (variant->kernel->variant == variant)
                LIST_PUSH(u->arena, names, variant->kernel->name);
    return names;
}

/* The files that bear on one kernel: its own, and those of the device functions that it calls. */
struct bearing {
    const struct outcome *first;
    uint64_t hashes;
    bool several;
};

static void add_bearings(struct arena *arena, struct table *by_kernel, const outcome_list *outcomes)
{
    for (const struct outcome *o = outcomes->items; o && o < outcomes->items + outcomes->count; o++) {
        if (!outcome_splices_kernel(o))
            continue;

        void **slot = table_slot(arena, by_kernel, span_of_text(o->function));
        struct bearing *bearing = *slot = *slot ? *slot : ARENA_NEW(arena, struct bearing, 1);
        bearing->first = bearing->first ? bearing->first : o;
        bearing->hashes += o->file_hash;
        bearing->several |= o->file_hash != bearing->first->file_hash;
    }
}

/* What a kernel runs is known by one file's hash, so one that several files bear on stays as it is. */
static bool is_held_by_several(const struct update *u, const struct table bearings[2], const char *name)
{
    const struct bearing *loaded = table_get(&bearings[0], span_of_text(name)),
                         *now = table_get(&bearings[1], span_of_text(name));

    if (!(loaded && loaded->several) && !(now && now->several))
        return false;
    if (!loaded || !now || loaded->hashes != now->hashes)
        refuse_live(u, now ? now->first : loaded->first, !now, "several files change it or its callees; make them one");
    return true;
}

static void apply(const struct update *u, const struct planned *p)
{
    const text_list changed = changed_kernels_of(u, p->module);
    struct table handled = {0}, bearings[2] = {0};

    add_bearings(u->arena, &bearings[0], &p->module->splices);
    add_bearings(u->arena, &bearings[1], &p->plan.outcomes);
    for (size_t i = 0; i < p->plan.outcomes.count; i++) {
        const struct outcome *outcome = &p->plan.outcomes.items[i];

        if (outcome->kind != OUTCOME_SPLICED)
            ledger_record(u->arena, outcome);
        else if (outcome_splices_kernel(outcome) && table_add(u->arena, &handled, span_of_text(outcome->function)) &&
                 !is_held_by_several(u, bearings, outcome->function))
            change_kernel(u, p, kernel_named(u, p->module, outcome->function), outcome);
    }
    /* A torn or refused file changes nothing. */
    for (size_t i = 0; i < changed.count; i++) {
        struct kernel *kernel = kernel_named(u, p->module, changed.items[i]);
        const struct outcome *running = running_splice(kernel);

        if (running && table_add(u->arena, &handled, span_of_text(kernel->name)) &&
            !file_is_kept(u, &p->plan, running->file) && !is_held_by_several(u, bearings, kernel->name))
            change_kernel(u, p, kernel, NULL);
    }
}

static bool may_change(const struct update *u, const struct module *module)
{
    bool hit = module->splices.count || module->versions;

    for (size_t i = 0; !hit && i < module->key_hashes.count; i++)
        hit = table_get(&u->wanted_keys, span_of(&module->key_hashes.items[i], sizeof(uint64_t)));
    return hit;
}

static bool compile(void *context, struct arena *arena, const struct device_code *code, unsigned sm, struct span *cubin,
                    struct error *err)
{
    return compiler_make(context, arena, code, sm, cubin, err);
}

static void plan_module(const struct update *u, struct planned *p)
{
    const struct device_kinds devices = driver_device_kinds();
    const struct plan_host host = {devices.sm,
                                   devices.count,
                                   .context = &p->module->compiler,
                                   .compile = compile,
                                   .other_body_seen = ledger_other_body_seen,
                                   .jit_options = p->module->compiler.ptxas_options};
    struct error err;

    p->made = plan_image(u->arena, &p->module->original, &u->snapshot->rules, &host, &p->plan, &err);
    p->loans = loans_for_plan(u->arena, p->module, &p->plan.outcomes);
    count_kernels(&p->module->splices);
    count_kernels(&p->plan.outcomes);
}

static struct update begin_update(struct arena *arena, const struct snapshot *snapshot)
{
    struct update u = {.arena = arena, .snapshot = snapshot};

    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const struct replacement *replacement = snapshot->rules.list.items[i].replacement;
        uint64_t *hashes = ARENA_NEW(arena, uint64_t, replacement->keys.count);

        for (size_t j = 0; j < replacement->keys.count; j++) {
            hashes[j] = hash_bytes(span_of_text(replacement->keys.items[j]));
            table_add(arena, &u.wanted_keys, span_of(&hashes[j], sizeof hashes[j]));
        }
        if (replacement->problem)
            table_add(arena, &u.unusable, span_of_text(replacement->name));
    }
    return u;
}

/* A module that has just been loaded can show that a file which already alternates changes a second kernel. */
static void stop_halves(const struct update *u, const outcome_list *outcomes)
{
    bool shown = false;

    for (size_t i = 0; i < outcomes->count; i++)
        shown |= outcome_splices_kernel(&outcomes->items[i]) && must_change_together(&outcomes->items[i]);

    const module_list modules = shown ? registry_modules(u->arena) : (module_list){0};
    for (size_t i = 0; i < modules.count; i++) {
        if (!modules.items[i]->versions || !module_hold(u->arena, modules.items[i]))
            continue;
        for (const struct version *version = modules.items[i]->versions; version; version = version->next)
            for (const struct variant *variant = version->variants; variant; variant = variant->next)
                if (variant->kernel->variant == variant && must_change_together(&variant->outcome)) {
                    kernel_set_variant(variant->kernel, NULL);
                    refuse_live(u, &variant->outcome, false, MAY_DEPEND);
                }
    }
}

struct request {
    const struct snapshot *snapshot;
    struct module *only;
};

/* All are planned before any is changed, so that a file's kernels are counted across modules. */
static bool update(struct arena *arena, void *context, struct error *err)
{
    struct request *request = context;
    const struct update u = begin_update(arena, request->snapshot);
    const module_list modules = request->only ? (module_list){&request->only, 1, 1} : registry_modules(arena);
    LIST(struct planned) planned = {0};

    (void)err;
    for (size_t i = 0; i < modules.count; i++) {
        struct planned p = {.module = modules.items[i]};

        if (!p.module->original.bytes.data || (!request->only && p.module->planned_for == u.snapshot->fingerprint))
            continue;
        p.module->planned_for = u.snapshot->fingerprint;
        if (may_change(&u, p.module) && module_hold(arena, p.module))
            plan_module(&u, &p);
        if (p.made)
            LIST_PUSH(arena, planned, p);
    }
    for (size_t i = 0; i < planned.count; i++)
        apply(&u, &planned.items[i]);
    if (request->only && planned.count)
        stop_halves(&u, &planned.items[0].plan.outcomes);
    return true;
}

void live_update_module(struct module *module, const struct snapshot *snapshot)
{
    struct error err;

    if (!snapshot->config->problem && !arena_run_once(update, &(struct request){snapshot, module}, &err))
        say(LOG_ERROR, "a change has not reached the running kernels: %s; save it again", err.text);
}

void live_update(const struct snapshot *snapshot)
{
    live_update_module(NULL, snapshot);
}

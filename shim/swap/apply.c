#include "swap/apply.h"

#include "base/text.h"
#include "host/lock.h"
#include "host/process.h"
#include "registry/contexts.h"
#include "registry/handles.h"
#include "replacements/fates.h"
#include "swap/arms.h"
#include "swap/loans.h"
#include "swap/second_module.h"
#include "swap/ties.h"
#include "swap/transitions.h"

#define MAY_DEPEND "the file changes several kernels, which may depend on each other; set `independent` if they do not"

/* One kernel, and the files that change it or its callees. */
struct change {
    struct kernel *kernel;
    outcome_list loaded, planned;
    struct situation situation;
};

struct applying {
    struct arena *arena;
    const struct module_plan *planned;
    LIST(struct change *) changes;
    struct table by_name;
    struct table lendable;
    bool refused;
};

static struct second_image *running_image(const struct kernel *kernel)
{
    const struct arms *arms = kernel->arms;

    return arms ? arms->items[0].image : NULL;
}

static const outcome_list *running_outcomes(const struct change *change)
{
    return running_image(change->kernel) ? &running_image(change->kernel)->outcomes : &change->loaded;
}

static uint64_t body_id(const outcome_list *outcomes)
{
    uint64_t id = 0;

    for (size_t i = 0; i < outcomes->count; i++)
        id += outcomes->items[i].file_hash;
    return id;
}

/* What is told of a change: the planned files as one, or the running ones if it goes back to the program's code. */
static struct outcome subject_of(struct arena *arena, const struct change *change)
{
    const outcome_list *outcomes = change->planned.count ? &change->planned : running_outcomes(change);
    struct outcome subject = outcomes->items[0];

    for (size_t i = 1; i < outcomes->count; i++) {
        subject.file = arena_printf(arena, "%s + %s", subject.file, outcomes->items[i].file);
        subject.after = outcomes->items[i].after;
        subject.code_after = outcomes->items[i].code_after;
        subject.control &= outcomes->items[i].control;
        subject.indirect &= outcomes->items[i].indirect;
    }
    if (!change->planned.count)
        subject = (struct outcome){.kind = OUTCOME_SPLICED, .file = arena_strdup(arena, subject.file)};
    subject.function = change->kernel->name;
    subject.file_hash = body_id(outcomes);
    return subject;
}

static struct change *change_for(struct applying *a, const char *name)
{
    void **slot = table_slot(a->arena, &a->by_name, span_of_text(name));

    if (!*slot) {
        struct change *change = *slot = ARENA_NEW(a->arena, struct change, 1);

        if (!(change->kernel = module_kernel(a->planned->module, name)))
            arena_exhausted(a->arena);
        LIST_PUSH(a->arena, a->changes, change);
    }
    return *slot;
}

static void list_changes(struct applying *a)
{
    const struct module *module = a->planned->module;
    const outcome_list *planned = &a->planned->plan.outcomes;

    for (size_t i = 0; i < planned->count; i++) {
        struct change *change =
            outcome_splices_kernel(&planned->items[i]) ? change_for(a, planned->items[i].function) : NULL;

        if (change)
            LIST_PUSH(a->arena, change->planned, planned->items[i]);
    }
    for (size_t i = 0; i < module->splices.count; i++) {
        struct change *change =
            module->splices.items[i].kernel ? change_for(a, module->splices.items[i].function) : NULL;

        if (change)
            LIST_PUSH(a->arena, change->loaded, module->splices.items[i]);
    }
    for (const struct kernel *kernel = module->swapped; kernel; kernel = kernel->next_swapped)
        if (kernel->arms)
            change_for(a, kernel->name);
}

static bool names_file(const outcome_list *outcomes, enum outcome_kind kind, const char *file)
{
    for (size_t i = 0; i < outcomes->count; i++)
        if (outcomes->items[i].kind == kind && text_equal(outcomes->items[i].file, file))
            return true;
    return false;
}

static bool is_unusable(const struct module_plan *planned, const char *file)
{
    const struct rules *rules = &planned->snapshot->rules;

    for (size_t i = 0; i < rules->list.count; i++)
        if (rules->list.items[i].replacement->problem && text_equal(rules->list.items[i].replacement->name, file))
            return true;
    return names_file(&planned->plan.outcomes, OUTCOME_REFUSED, file);
}

static struct situation situation_of(const struct applying *a, const struct change *change)
{
    const struct module_plan *planned = a->planned;
    const outcome_list *running = running_outcomes(change);
    struct situation situation = {
        .as_loaded = body_id(&change->loaded),
        .running = {body_id(running), ties_bind(running, planned->snapshot, &planned->plan.outcomes)},
        .planned = {body_id(&change->planned), ties_bind(&change->planned, planned->snapshot, NULL)},
        .alternates = process_if_started()->ab,
    };

    for (size_t i = 0; i < running->count; i++)
        situation.file_unusable |= is_unusable(planned, running->items[i].file);
    for (size_t i = 0; i < change->planned.count; i++)
        situation.file_unusable &= names_file(running, OUTCOME_SPLICED, change->planned.items[i].file);
    return situation;
}

static void offer_running_variables(struct applying *a, const struct change *change)
{
    if (running_image(change->kernel))
        loans_offer_image(a->arena, &a->lendable, running_image(change->kernel));
    else
        loans_offer_splices(a->arena, &a->lendable, &change->loaded);
}

static void refuse_change(struct applying *a, const struct change *change, const char *reason)
{
    const struct outcome subject = subject_of(a->arena, change);

    tell_refused(&subject, &change->planned, reason);
    a->refused = true;
}

static void stop(struct kernel *kernel)
{
    tell_refused(&running_image(kernel)->subject, &running_image(kernel)->outcomes, MAY_DEPEND);
    arms_publish(kernel, NULL);
}

static void restore(struct applying *a, const struct change *change)
{
    const struct outcome subject = subject_of(a->arena, change);

    arms_publish(change->kernel, NULL);
    tell_running(&subject, &change->planned, false);
}

static bool is_used_in(const struct kernel *kernel, const struct context *context)
{
    bool used = kernel->module->loaded_under == context->handle;

    lock_take(LOCK_REGISTRY);
    used |= running_image(kernel) && second_module_find(running_image(kernel), context);
    for (const struct handle *handle = kernel->handles; handle; handle = handle->next)
        used |= handle->context == context;
    lock_drop(LOCK_REGISTRY);
    return kernel->module->context ? kernel->module->context == context : used;
}

static void load_ahead(struct context *context, void *argument)
{
    struct second_image *image = argument;

    if (image->state != SWAP_REFUSED && is_used_in(image->kernel, context) && second_image_excerpt(image, context->sm))
        second_module_for(image, context);
}

static void release_image(void *image)
{
    second_image_release(*(struct second_image **)image);
}

static void swap(struct applying *a, const struct change *change)
{
    const struct module_plan *planned = a->planned;
    const struct second_image draft = {
        .kernel = change->kernel,
        .outcomes = change->planned,
        .subject = subject_of(a->arena, change),
        .fix_smem = (enum fix_smem)planned->snapshot->config->settings.of[OPTION_FIX_SMEM].number,
        .at_load = planned->at_load,
    };
    const struct excerpt_request request = {&planned->module->original, &planned->host, &planned->plan,
                                            .original = !change->planned.count};
    struct second_image **image = arena_defer(a->arena, release_image, sizeof(struct second_image *));
    struct error err;

    if (!(*image = second_image_make(&draft, request, &a->lendable, &err))) {
        if (err.code == ERROR_MEMORY)
            arena_exhausted(a->arena);
        refuse_change(a, change, err.text);
        return;
    }
    contexts_visit(load_ahead, *image);
    if ((*image)->state == SWAP_REFUSED) {
        a->refused = true;
        return;
    }

    struct arms *arms = arms_make(image, 1, change->situation.alternates);
    if (!arms)
        arena_exhausted(a->arena);
    arms_publish(change->kernel, arms);
    transition(*image, SWAP_IS_PUBLISHED);
    arms_warn_of_graph(change->kernel);
}

static void take_step(struct applying *a, struct change *change)
{
    change->situation.borrows = loans_reach_second_module(a->arena, &a->lendable, &change->planned);
    switch (decide_step(&change->situation)) {
    case STEP_KEEP:
        break;
    case STEP_RESTORE:
        restore(a, change);
        break;
    case STEP_SWAP:
        swap(a, change);
        break;
    case STEP_REFUSE:
        refuse_change(a, change, MAY_DEPEND);
        break;
    case STEP_STOP:
        stop(change->kernel);
        break;
    }
    offer_running_variables(a, change);
}

bool plan_apply(struct arena *arena, const struct module_plan *planned)
{
    /* A variable stays where a kernel that does not change has it, or else where the program's module does. */
    static const enum step order[] = {STEP_STOP, STEP_KEEP, STEP_REFUSE, STEP_RESTORE, STEP_SWAP};
    struct applying a = {arena, planned, .refused = planned->plan.refused};

    assert_locked(LOCK_WRITER);
    for (size_t i = 0; i < planned->plan.outcomes.count; i++)
        if (planned->plan.outcomes.items[i].kind != OUTCOME_SPLICED)
            fate_tell(arena, &planned->plan.outcomes.items[i], 1);
    list_changes(&a);

    enum step *steps = ARENA_NEW(arena, enum step, a.changes.count);
    for (size_t i = 0; i < a.changes.count; i++) {
        a.changes.items[i]->situation = situation_of(&a, a.changes.items[i]);
        steps[i] = decide_step(&a.changes.items[i]->situation);
    }
    for (size_t turn = 0; turn < COUNT_OF(order); turn++)
        for (size_t i = 0; i < a.changes.count; i++)
            if (steps[i] == order[turn])
                take_step(&a, a.changes.items[i]);
    return !a.refused;
}

void stop_tied_kernels(struct module *module, const struct snapshot *snapshot)
{
    for (struct kernel *kernel = module->swapped; kernel; kernel = kernel->next_swapped)
        if (kernel->arms && ties_bind(&running_image(kernel)->outcomes, snapshot, &(outcome_list){0}))
            stop(kernel);
}

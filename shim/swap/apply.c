#include "swap/apply.h"

#include "base/text.h"
#include "host/lock.h"
#include "registry/contexts.h"
#include "registry/examine.h"
#include "replacements/fates.h"
#include "swap/arms.h"
#include "swap/loans.h"
#include "swap/second_module.h"
#include "swap/ties.h"
#include "swap/transitions.h"

#define MAY_DEPEND "the file changes several kernels, which may depend on each other; set `independent` if they do not"

struct applying {
    struct arena *arena;
    const struct module_plan *planned;
    kernel_change_list changes;
    enum applied applied;

    /* Of one attempt to prepare them all. */
    struct arena *attempt;
    struct table lendable;
};

static void fall_short(struct applying *a, enum applied applied)
{
    a->applied = applied > a->applied ? applied : a->applied;
}

static void refuse_change(struct applying *a, const struct change *change, const char *reason)
{
    const struct outcome subject = change_subject(a->arena, change);

    tell_refused(&subject, &change->planned, reason);
    fall_short(a, APPLIED_IN_PART);
}

struct loading_ahead {
    const struct change *change;
    bool failed;
};

static bool is_used_in(const struct change *change, const struct context *context)
{
    const struct module *module = change->kernel->module;
    bool used = module->loaded_under == context->handle;

    lock_take(LOCK_REGISTRY);
    used |= change->running && second_module_find(change->running, context);
    for (const struct handle *handle = change->kernel->handles; handle; handle = handle->next)
        used |= handle->context == context;
    lock_drop(LOCK_REGISTRY);
    return module->context ? module->context == context : used;
}

static void load_ahead(struct context *context, void *argument)
{
    struct loading_ahead *l = argument;

    if (!l->failed && is_used_in(l->change, context) && second_image_excerpt(l->change->prepared, context->sm))
        l->failed = !second_module_for(l->change->prepared, context);
}

static uint64_t original_reach(const struct applying *a, const struct kernel *kernel)
{
    const struct plan *plan = &a->planned->plan;

    for (size_t i = 0; a->planned->host.apart && i < plan->devices.count; i++) {
        const struct cubin *cubin = plan->devices.items[i].program;

        for (uint32_t id = 1; cubin && id < cubin->functions.count; id++)
            if (text_equal(function_at(cubin, id)->name, kernel->name))
                return reach_through_callees(&(struct identifier){.arena = a->attempt, .cubin = cubin}, id);
    }
    return 0;
}

static void release_prepared(void *object)
{
    struct change *change = *(struct change **)object;

    second_image_release(change->prepared);
    change->prepared = NULL;
}

/* Makes its second image, and loads that wherever the kernel is known to be used. */
static bool prepare_swap(struct applying *a, struct change *change)
{
    const struct module_plan *planned = a->planned;
    const struct second_image draft = {
        .kernel = change->kernel,
        .reach = original_reach(a, change->kernel),
        .outcomes = change->planned,
        .subject = change_subject(a->attempt, change),
        .fix_smem = (enum fix_smem)planned->snapshot->config->settings.of[OPTION_FIX_SMEM].number,
        .at_load = planned->at_load,
    };
    const struct excerpt_request request = {
        &planned->module->original, &planned->host, &planned->plan, .original = !change->planned.count,
        .file_hash = change->planned.count ? change->planned.items[0].file_hash : 0};
    struct loading_ahead loading = {change, false};
    struct error err;

    *(struct change **)arena_defer(a->attempt, release_prepared, sizeof(struct change *)) = change;
    if (!(change->prepared = second_image_make(&draft, request, &a->lendable, &err))) {
        if (err.code == ERROR_MEMORY)
            arena_exhausted(a->arena);
        refuse_change(a, change, err.text);
        return false;
    }
    contexts_visit(load_ahead, &loading);
    if (loading.failed)
        fall_short(a, change->prepared->state == SWAP_REFUSED ? APPLIED_IN_PART : APPLIED_IN_PART_FOR_NOW);
    return !loading.failed;
}

static void offer_variables(struct applying *a, const struct change *change, struct second_image *image)
{
    if (image)
        loans_offer_image(a->attempt, &a->lendable, image);
    else
        loans_offer_splices(a->attempt, &a->lendable, &change->loaded);
}

/* False if one that was to go has to stay after all, and has variables that the others should have shared. */
static bool prepare_turn(struct applying *a, enum step turn)
{
    for (size_t i = 0; i < a->changes.count; i++) {
        struct change *change = a->changes.items[i];

        if (change->step != turn)
            continue;
        if (turn == STEP_RESTORE) {
            change->situation.borrows = loans_reach_second_module(a->attempt, &a->lendable, &change->planned);
            change->step = decide_step(&change->situation);
        }
        if (turn == STEP_SWAP && !prepare_swap(a, change)) {
            struct table own = {0};

            change->step = STEP_KEEP;
            if (change->running)
                loans_offer_image(a->attempt, &own, change->running);
            else
                loans_offer_splices(a->attempt, &own, &change->loaded);
            if (own.entries)
                return false;
        } else if (change->step == turn) {
            offer_variables(a, change,
                            turn == STEP_SWAP      ? change->prepared
                            : turn == STEP_RESTORE ? NULL
                                                   : change->running);
        }
    }
    return true;
}

/* A variable stays where a kernel that does not change has it, or else where the program's module does. */
static bool prepare_all(struct applying *a)
{
    arena_release(a->attempt);
    a->lendable = (struct table){0};
    return prepare_turn(a, STEP_KEEP) && prepare_turn(a, STEP_REFUSE) && prepare_turn(a, STEP_RESTORE) &&
           prepare_turn(a, STEP_SWAP);
}

static void exchange(struct arena *arena, struct kernel *kernel, const struct second_image *removed,
                     struct second_image *added, bool alternates)
{
    if (!arms_exchange(kernel, removed, added, alternates))
        arena_exhausted(arena);
}

static void stop(struct arena *arena, struct second_image *image)
{
    tell_refused(&image->subject, &image->outcomes, MAY_DEPEND);
    exchange(arena, image->kernel, image, NULL, true);
}

/* A refused version may have come and gone in between. */
static void remember_running(const struct change *change)
{
    lock_take(LOCK_REGISTRY);
    const bool runs = !change->running || change->running->state == SWAP_RUNNING;
    lock_drop(LOCK_REGISTRY);
    for (size_t i = 0;
         runs && change->situation.planned.id == change->situation.running.id && i < change->planned.count; i++)
        fate_remember(&change->planned.items[i]);
}

static void restore(struct applying *a, const struct change *change)
{
    const struct outcome subject = change_subject(a->arena, change);

    exchange(a->arena, change->kernel, change->running, NULL, change->situation.alternates);
    tell_running(&subject, &change->planned, false);
}

static void commit(struct applying *a, const struct change *change)
{
    switch (change->step) {
    case STEP_KEEP:
        remember_running(change);
        break;
    case STEP_RESTORE:
        restore(a, change);
        break;
    case STEP_SWAP:
        exchange(a->arena, change->kernel, change->running, change->prepared, change->situation.alternates);
        transition(change->prepared, SWAP_IS_PUBLISHED);
        break;
    case STEP_REFUSE:
        refuse_change(a, change, MAY_DEPEND);
        break;
    case STEP_STOP:
        stop(a->arena, change->running);
        break;
    }
}

enum applied plan_apply(struct arena *arena, const struct module_plan *planned)
{
    struct applying a = {arena, planned, changes_list(arena, planned),
                         planned->plan.refused ? APPLIED_IN_PART : APPLIED_ALL, .attempt = arena_child(arena)};

    assert_locked(LOCK_WRITER);
    for (size_t i = 0; i < planned->plan.outcomes.count; i++)
        if (planned->plan.outcomes.items[i].kind != OUTCOME_SPLICED)
            fate_tell(arena, &planned->plan.outcomes.items[i], 1);
    for (size_t i = 0; i < a.changes.count; i++)
        a.changes.items[i]->step = decide_step(&a.changes.items[i]->situation);
    while (!prepare_all(&a))
        continue;
    for (size_t i = 0; i < a.changes.count; i++)
        commit(&a, a.changes.items[i]);
    arena_release(a.attempt);
    return a.applied;
}

void stop_tied_kernels(struct arena *arena, struct module *module, const struct snapshot *snapshot)
{
    for (struct kernel *kernel = module->swapped; kernel; kernel = kernel->next_swapped)
        for (size_t i = kernel->arms ? kernel->arms->count : 0; i-- > 0;)
            if (ties_bind(&kernel->arms->items[i].image->outcomes, snapshot, &(outcome_list){0}))
                stop(arena, kernel->arms->items[i].image);
}

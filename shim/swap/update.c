#include "swap/update.h"

#include "base/clock.h"
#include "base/hash.h"
#include "host/lock.h"
#include "host/process.h"
#include "registry/modules.h"
#include "replacements/current.h"
#include "replacements/fates.h"
#include "replacements/seen.h"
#include "report/log.h"
#include "swap/apply.h"
#include "swap/arms.h"
#include "swap/second_module.h"
#include "swap/ties.h"

struct update {
    struct arena *arena;
    const struct snapshot *snapshot;
    struct device_kinds devices;
    struct table wanted_keys; /* hashes of the keys in the rules */
    LIST(struct module_plan *) plans;
    bool found_tie;
    bool incomplete; /* for a passing reason */
};

static void add_hash(struct arena *arena, struct table *set, uint64_t hash)
{
    if (!table_get(set, span_of(&hash, sizeof hash)))
        table_add(arena, set, span_of(arena_copy(arena, span_of(&hash, sizeof hash)), sizeof hash));
}

static struct update begin_update(struct arena *arena, const struct snapshot *snapshot)
{
    struct update u = {.arena = arena, .snapshot = snapshot, .devices = driver_device_kinds()};

    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const text_list *keys = &snapshot->rules.list.items[i].replacement->keys;

        for (size_t j = 0; j < keys->count; j++)
            add_hash(arena, &u.wanted_keys, hash_bytes(span_of_text(keys->items[j])));
    }
    return u;
}

static bool may_change(const struct update *u, const struct module *module)
{
    bool hit = module->splices.count || module->swapped || !process_if_started()->live;

    for (size_t i = 0; !hit && i < module->key_hashes.count; i++)
        hit = table_get(&u->wanted_keys, span_of(&module->key_hashes.items[i], sizeof(uint64_t)));
    return hit && module->original.bytes.data;
}

static void plan_module(struct update *u, struct module *module, bool at_load)
{
    struct module_plan *planned = ARENA_NEW(u->arena, struct module_plan, 1);
    struct error err;

    *planned = (struct module_plan){module, u->snapshot, compiler_plan_host(&module->compiler, &u->devices),
                                    .at_load = at_load};
    planned->host.for_excerpts = true;
    planned->host.apart = process_if_started()->ab;
    planned->host.other_body_seen = seen_other_body;
    if (!plan_image(u->arena, &module->original, &u->snapshot->rules, &planned->host, &planned->plan, &err)) {
        say_once(LOG_ERROR, "a module's kernels cannot be swapped: %s", err.text);
        seen_unread_image(err.text);
        u->incomplete |= err.passing;
        module->planned_for = err.passing ? 0 : u->snapshot->fingerprint;
        return;
    }
    u->found_tie |= ties_note(u->arena, &planned->plan.outcomes);
    LIST_PUSH(u->arena, u->plans, planned);
}

/* All are planned before any is changed, so that a file's kernels are counted across modules. */
static bool apply_plans(struct update *u)
{
    bool accepted = true;

    for (size_t i = 0; i < u->plans.count; i++) {
        const enum applied applied = plan_apply(u->arena, u->plans.items[i]);

        accepted &= applied == APPLIED_ALL;
        u->incomplete |= applied == APPLIED_IN_PART_FOR_NOW;
        u->plans.items[i]->module->planned_for = applied == APPLIED_IN_PART_FOR_NOW ? 0 : u->snapshot->fingerprint;
    }

    const struct held_modules all =
        u->found_tie && process_if_started()->ab ? modules_hold(u->arena) : (struct held_modules){0};
    for (size_t i = 0; i < all.count; i++)
        stop_tied_kernels(u->arena, all.items[i], u->snapshot);
    return accepted;
}

static void add_files(struct arena *arena, struct table *hashes, const outcome_list *outcomes)
{
    for (size_t i = 0; i < outcomes->count; i++)
        add_hash(arena, hashes, outcomes->items[i].file_hash);
}

/* Keeps what is known of the files that are in the directory or in a kernel. */
static void review_ties(struct update *u, struct held_modules modules)
{
    struct table hashes = {0};

    for (size_t i = 0; i < u->snapshot->rules.list.count; i++)
        add_hash(u->arena, &hashes, u->snapshot->rules.list.items[i].replacement->hash);
    for (size_t i = 0; i < modules.count; i++) {
        ties_note(u->arena, &modules.items[i]->splices);
        add_files(u->arena, &hashes, &modules.items[i]->splices);
        for (const struct kernel *kernel = modules.items[i]->swapped; kernel; kernel = kernel->next_swapped)
            for (size_t j = 0; kernel->arms && j < kernel->arms->count; j++)
                add_files(u->arena, &hashes, &kernel->arms->items[j].image->outcomes);
    }
    ties_keep_only(u->arena, &hashes);
}

static void release_snapshot(void *snapshot)
{
    snapshot_release(*(struct snapshot **)snapshot);
}

static bool update_all(struct arena *arena, void *fingerprint, struct error *err)
{
    lock_take_for(arena, LOCK_WRITER);

    /* In this order, or a module that was loaded under newer rules would be put back. */
    const struct held_modules modules = modules_hold(arena);
    struct snapshot **snapshot = arena_defer(arena, release_snapshot, sizeof(struct snapshot *));
    if (!(*snapshot = snapshot_without_waiting(process_if_started())))
        return invalid(err, "the replacements cannot be read");
    *(uint64_t *)fingerprint = (*snapshot)->fingerprint;
    if ((*snapshot)->config->problem)
        return true;

    struct update u = begin_update(arena, *snapshot);
    review_ties(&u, modules);
    fates_forget_absent(arena, *snapshot);
    for (size_t i = 0; i < modules.count; i++) {
        struct module *module = modules.items[i];

        if (module->planned_for != u.snapshot->fingerprint && may_change(&u, module))
            continue;
        module->planned_for = u.snapshot->fingerprint;
        module_let_go(&modules.items[i]);
    }
    for (size_t i = 0; i < modules.count; i++)
        if (modules.items[i])
            plan_module(&u, modules.items[i], false);
    apply_plans(&u);
    return !u.incomplete || failed_for_now(err, "it is tried again");
}

void swap_follow_rules(void)
{
    static uint64_t followed_fingerprint, followed_modules;
    static int64_t next_try;
    struct snapshot *snapshot = snapshot_without_waiting(process_if_started());
    const uint64_t added = modules_added();
    uint64_t fingerprint = snapshot ? snapshot->fingerprint : followed_fingerprint;
    struct error err;

    snapshot_release(snapshot);
    if (snapshot && clock_ns(CLOCK_MONOTONIC) >= next_try &&
        (fingerprint != followed_fingerprint || added != followed_modules)) {
        if (arena_run_once(update_all, &fingerprint, &err)) {
            followed_fingerprint = fingerprint;
            followed_modules = added;
        } else {
            next_try = clock_ns(CLOCK_MONOTONIC) + PAUSE_BEFORE_RETRY_NS;
            say_once(LOG_ERROR, "a change has not reached the running kernels yet: %s", err.text);
        }
    }
    second_modules_trim();
}

struct new_module {
    struct module *module;
    const struct snapshot *snapshot;
    bool accepted;
};

static bool update_one(struct arena *arena, void *context, struct error *err)
{
    struct new_module *new = context;
    struct update u = begin_update(arena, new->snapshot);

    (void)err;
    if (!may_change(&u, new->module)) {
        new->module->planned_for = u.snapshot->fingerprint;
        return new->accepted = true;
    }
    lock_take_for(arena, LOCK_WRITER);
    plan_module(&u, new->module, true);
    new->accepted = apply_plans(&u) && u.plans.count;
    return true;
}

bool swap_prepare_module(struct module *module, const struct snapshot *snapshot)
{
    struct new_module new = {module, snapshot, snapshot->config->problem};
    struct error err;

    if (!snapshot->config->problem && !arena_run_once(update_one, &new, &err))
        say(LOG_ERROR, "a module's kernels are not swapped yet: %s", err.text);
    return new.accepted;
}

void swap_forget_module(struct module *module)
{
    arms_drop_all(module);
    if (module->had_second_modules)
        second_modules_unload_beside(module);
}

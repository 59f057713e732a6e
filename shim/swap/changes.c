#include "swap/changes.h"

#include "base/hash.h"
#include "base/text.h"
#include "registry/handles.h"
#include "swap/arms.h"
#include "swap/ties.h"

struct listing {
    struct arena *arena;
    const struct module_plan *planned;
    kernel_change_list changes;
    struct table by_name;
};

static const outcome_list *running_outcomes(const struct change *change)
{
    return change->running ? &change->running->outcomes : &change->loaded;
}

/* A template can change what one file means: its shape, or which of its device functions apply. `all` has those. */
static uint64_t body_id(const outcome_list *outcomes, const outcome_list *all)
{
    uint64_t id = 0;

    for (const struct outcome *o = outcomes->items; o && o < outcomes->items + outcomes->count; o++) {
        id +=
            own_shape_is_given(&o->shape) ? hash_more(o->file_hash, span_of(&o->shape, sizeof o->shape)) : o->file_hash;
        for (const struct outcome *callee = all->items; callee < all->items + all->count; callee++)
            if (callee->kind == OUTCOME_SPLICED && !callee->kernel && !callee->idle &&
                callee->file_hash == o->file_hash)
                id += hash_bytes(span_of_text(callee->function));
    }
    return id;
}

struct outcome change_subject(struct arena *arena, const struct change *change)
{
    const outcome_list *outcomes = change->planned.count ? &change->planned : running_outcomes(change);
    struct outcome subject = outcomes->items[0];

    for (const struct outcome *o = outcomes->items + 1; o < outcomes->items + outcomes->count; o++) {
        subject.file = arena_printf(arena, "%s + %s", subject.file, o->file);
        subject.after = o->after;
        subject.code_after = o->code_after;
        subject.required_block = o->required_block;
        subject.shape = o->indirect ? subject.shape : o->shape;
        subject.control &= o->control;
        subject.indirect &= o->indirect;
    }
    if (!change->planned.count)
        subject = (struct outcome){.kind = OUTCOME_SPLICED, .file = arena_strdup(arena, subject.file)};
    subject.function = change->kernel->name;
    subject.file_hash = change->planned.count ? change->situation.planned.id : change->situation.running.id;
    return subject;
}

static struct change *change_for(struct listing *l, const char *kernel, const char *file)
{
    const char *key = l->planned->host.apart ? arena_printf(l->arena, "%s/%s", file, kernel) : kernel;
    void **slot = table_slot(l->arena, &l->by_name, span_of_text(key));

    if (!*slot) {
        struct change *change = *slot = ARENA_NEW(l->arena, struct change, 1);

        if (!(change->kernel = module_kernel(l->planned->module, kernel)))
            arena_exhausted(l->arena);
        LIST_PUSH(l->arena, l->changes, change);
    }
    return *slot;
}

static void add_outcomes(struct listing *l, const outcome_list *outcomes, bool loaded)
{
    for (const struct outcome *o = outcomes->items; o && o < outcomes->items + outcomes->count; o++) {
        if (!outcome_splices_kernel(o))
            continue;

        struct change *change = change_for(l, o->function, o->file);
        outcome_list *list = loaded ? &change->loaded : &change->planned;
        LIST_PUSH(l->arena, *list, *o);
    }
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

static struct situation situation_of(const struct module_plan *planned, const struct change *change)
{
    const outcome_list *running = running_outcomes(change);
    const uint64_t as_loaded = body_id(&change->loaded, &planned->module->splices);
    struct situation situation = {
        .as_loaded = as_loaded,
        .running = {!change->running ? as_loaded
                    : running->count ? change->running->subject.file_hash
                                     : 0,
                    ties_bind(running, planned->snapshot, &planned->plan.outcomes)},
        .planned = {body_id(&change->planned, &planned->plan.outcomes),
                    ties_bind(&change->planned, planned->snapshot, NULL)},
        .alternates = planned->host.apart,
    };

    for (size_t i = 0; i < running->count; i++)
        situation.file_unusable |= is_unusable(planned, running->items[i].file);
    for (size_t i = 0; i < change->planned.count; i++)
        situation.file_unusable &= names_file(running, OUTCOME_SPLICED, change->planned.items[i].file);
    return situation;
}

kernel_change_list changes_list(struct arena *arena, const struct module_plan *planned)
{
    struct listing l = {arena, .planned = planned};

    add_outcomes(&l, &planned->plan.outcomes, false);
    add_outcomes(&l, &planned->module->splices, true);
    for (const struct kernel *kernel = planned->module->swapped; kernel; kernel = kernel->next_swapped)
        for (size_t i = 0; kernel->arms && i < kernel->arms->count; i++) {
            struct second_image *image = kernel->arms->items[i].image;

            change_for(&l, kernel->name, image->subject.file)->running = image;
        }
    for (size_t i = 0; i < l.changes.count; i++)
        l.changes.items[i]->situation = situation_of(planned, l.changes.items[i]);
    return l.changes;
}

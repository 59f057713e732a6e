#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/text.h"
#include "code/dry_run.h"
#include "code/dumped_ptx.h"
#include "cubin/names.h"
#include "replay/replay.h"

/* A thousand candidates for a large module would fill the memory, and a splice is soon made again. */
#define LARGEST_KEPT_IMAGE ((size_t)1 << 20)

static bool plan_candidate(struct arena *arena, const struct recorded_module *module, const struct candidate *candidate,
                           struct plan *plan, struct error *err)
{
    const struct plan_host host = {&module->sm, 1, .only_judges = true,
                                   .compile = module->from_ptx ? dry_run_compiler() : NULL,
                                   .dumped = module->from_ptx ? &module->ptx : NULL};

    return plan_image(arena, &module->image, &candidate->rules, &host, plan, err);
}

bool trial_image(struct arena *arena, const struct recorded *recorded, const struct trial *trial, struct span *image,
                 struct error *err)
{
    struct plan plan = *trial->plan;

    if (!plan.image.data && !plan_candidate(arena, recorded->module, trial->candidate, &plan, err))
        return false;
    *image = plan.image.data ? plan.image : recorded->module->image.bytes;
    return true;
}

static void note_outcomes(struct arena *arena, struct candidate *candidate, const outcome_list *outcomes)
{
    for (const struct outcome *o = outcomes->items; o && o < outcomes->items + outcomes->count; o++) {
        if (o->kind != OUTCOME_SPLICED)
            candidate->near_miss = o->reason;
        else if (o->kernel && !text_is_among(o->function, &candidate->kernels))
            LIST_PUSH(arena, candidate->kernels, o->function);
    }
}

static bool plan_module(struct replay *replay, struct recorded_module *module, struct error *err)
{
    module->plans = ARENA_NEW(replay->arena, struct plan, replay->candidates.count);
    for (size_t i = 0; i < replay->candidates.count; i++) {
        struct arena *scratch = arena_child(replay->arena);
        struct plan *plan = &module->plans[i];

        if (!plan_candidate(replay->arena, module, &replay->candidates.items[i], plan, err))
            return failed_in(err, "%s", module->path);
        if (plan->image.size > LARGEST_KEPT_IMAGE && !module->from_ptx) {
            arena_take(scratch, replay->arena, plan->image);
            plan->image = span_of(NULL, 0);
        }
        arena_release(scratch);
        note_outcomes(replay->arena, &replay->candidates.items[i], &plan->outcomes);
        show_progress("splicing", i + 1, replay->candidates.count);
    }
    return true;
}

static bool open_module(struct replay *replay, const char *path, const struct record *record, void **opened,
                        struct error *err)
{
    struct arena *arena = replay->arena;
    struct recorded_module *module = ARENA_NEW(arena, struct recorded_module, 1);
    struct span bytes;

    *module = (struct recorded_module){path, .sm = record->sm};
    module->from_ptx = dumped_ptx_find(arena, path, &module->ptx);
    if (!file_read(arena, path, LIMIT_IMAGE_BYTES, &bytes, NULL, err))
        return false;
    if (hash_bytes(bytes) != record->cubin)
        return invalid(err, "%s: its contents are not those that were recorded", path);
    if (!image_open(arena, bytes, &module->image, err) || !(module->cubin = cubin_read(arena, bytes, err)))
        return failed_in(err, "%s", path);
    cubin_index_names(module->cubin);
    if (!plan_module(replay, module, err))
        return false;
    *opened = module;
    return true;
}

/* A refusal is of the whole file, whichever of its functions is to blame. */
static const struct outcome *find_outcome(struct arena *arena, const struct candidate *candidate,
                                          const struct plan *plan, const char *function)
{
    const outcome_list *outcomes = &plan->outcomes;

    for (const struct outcome *o = outcomes->items; o && o < outcomes->items + outcomes->count; o++)
        if (o->kind == OUTCOME_REFUSED ? replacement_lacks_kernels(candidate->file) ||
                                             text_is_among(name_key(arena, function), &candidate->file->keys)
                                       : outcome_splices_kernel(o) && text_equal(o->function, function))
            return o;
    return NULL;
}

static void note_miss(struct arena *arena, struct candidate *candidate, const struct plan *plan, const char *function)
{
    for (size_t i = 0; i < plan->outcomes.count; i++)
        if (plan->outcomes.items[i].kind == OUTCOME_MISSED && !text_is_among(function, &candidate->missed) &&
            text_is_among(name_key(arena, function), &candidate->file->kernels))
            LIST_PUSH(arena, candidate->missed, function);
}

static void add_trials(struct replay *replay, struct recorded *recorded)
{
    for (size_t i = 0; i < replay->candidates.count; i++) {
        struct trial trial = {&replay->candidates.items[i], .plan = &recorded->module->plans[i]};

        if (!(trial.outcome = find_outcome(replay->arena, trial.candidate, trial.plan, recorded->record.function))) {
            note_miss(replay->arena, trial.candidate, trial.plan, recorded->record.function);
            continue;
        }
        if ((trial.settled = trial.outcome->kind == OUTCOME_REFUSED))
            finding_set(&trial.finding, FAILED, "it is refused: %s", trial.outcome->reason);
        trial.candidate->tried = true;
        trial.candidate->keeps_state |= trial_keeps_state(&trial);
        LIST_PUSH(replay->arena, recorded->trials, trial);
    }
}

void replay_plan(struct replay *replay, const struct snapshot *snapshot)
{
    struct arena *arena = replay->arena;
    struct table modules = {0};
    struct error err;

    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const struct rule *rule = &snapshot->rules.list.items[i];
        struct candidate candidate = {rule->replacement, .rules.control = true,
                                      .near_miss = rule->replacement->problem};

        rules_add(arena, &candidate.rules, *rule);
        LIST_PUSH(arena, replay->candidates, candidate);
    }
    for (size_t i = 0; i < replay->records.count; i++) {
        struct recorded *recorded = &replay->records.items[i];
        const char *path = arena_printf(arena, "%s/" RECORD_CODE_DIRECTORY "/" HASH_FORMAT ".cubin",
                                        recorded->directory, recorded->record.cubin);
        void **module = table_slot(arena, &modules, span_of_text(path));

        if (*module || open_module(replay, path, &recorded->record, module, &err)) {
            recorded->module = *module;
            add_trials(replay, recorded);
        } else {
            print_message("%s: the record is damaged: %s", recorded->path, err.text);
            replay->damaged++;
        }
    }
}

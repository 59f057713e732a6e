#include "replay/worker.h"

#include "replay/bench.h"
#include "replay/compare.h"

#include <stdlib.h>
#include <unistd.h>

struct worker {
    const struct replay *replay;
    const window_list *windows;
    struct channel channel;
    size_t record;
    bool damaged;
    struct table kept_modules; /* by plan */
};

struct attempt {
    struct worker *worker;
    struct bench *bench;
    const struct trial *trial;
    struct finding finding;
};

static _Noreturn void end_with_fault(struct channel *channel, const struct error *err)
{
    struct finding finding = {0};

    finding_set(&finding, FAILED, "%s", err->text);
    channel_send(channel, MESSAGE_FAULT, &finding);
    _exit(0);
}

/* A launch that faults can also show as the refusal of a later call. */
static void end_if_lost(struct channel *channel, const struct error *err)
{
    struct error fault;

    if (err->code != ERROR_REFUSED)
        end_with_fault(channel, err);
    if (!gpu_finish(&fault))
        end_with_fault(channel, &fault);
}

static bool check_coverage(struct arena *arena, struct attempt *a, const struct kernel *kernel, struct state got,
                           struct error *err)
{
    const struct reference *r = &a->bench->reference;
    struct state scrambled;

    if (!r->scrambled_expected.pages || (a->finding.verdict == IDENTICAL && !r->has_hidden_writes))
        return true;
    if (!bench_run(arena, a->bench, kernel, r->scrambled, r->scrambled_expected, &scrambled, err))
        return false;
    compare_coverage(arena, r, got, scrambled, &a->finding);
    return true;
}

/* A race, or state that it keeps, may show only in a later run. */
static bool run_further(struct arena *arena, struct attempt *a, const struct kernel *kernel, struct error *err)
{
    const struct reference *r = &a->bench->reference;
    struct finding later;
    struct state got;

    if (!(a->bench->criteria->times ? bench_time(arena, a->bench, kernel, &a->finding.times, &got, err)
                                    : bench_run(arena, a->bench, kernel, r->before, r->expected, &got, err)))
        return false;
    compare_states(arena, r, got, &later);
    if (later.verdict <= a->finding.verdict)
        return true;
    a->finding.difference = later.difference;
    finding_set(&a->finding, later.verdict, "in a later run, %s", later.reason);
    if (!verdict_passes(later.verdict))
        a->finding.times = (struct estimate){0};
    return true;
}

/* One with variables of its own stays loaded, so that it meets each record with what it kept from the last. */
static bool load_candidate(struct arena *arena, const struct attempt *a, CUmodule *module, struct error *err)
{
    struct arena *lasting = a->worker->replay->arena;
    void **kept = trial_keeps_state(a->trial)
                      ? table_slot(lasting, &a->worker->kept_modules, span_of(&a->trial->plan, sizeof(struct plan *)))
                      : NULL;
    struct span image;

    if (kept && (*module = *kept))
        return true;
    if (!trial_image(arena, a->bench->recorded, a->trial, &image, err) ||
        !module_load(kept ? lasting : arena, image, module, err))
        return false;
    if (kept)
        *kept = *module;
    return true;
}

static bool judge_candidate(struct arena *arena, struct attempt *a, struct error *err)
{
    struct bench *bench = a->bench;
    struct reference *r = &bench->reference;
    struct kernel kernel;
    CUmodule module;
    struct state got;

    if (!load_candidate(arena, a, &module, err) ||
        !kernel_prepare(arena, bench->recorded, module, &a->trial->outcome->shape, &r->memory, r->before, &kernel,
                        err) ||
        !bench_run(arena, bench, &kernel, r->before, r->expected, &got, err))
        return false;
    compare_states(arena, r, got, &a->finding);
    if (verdict_passes(a->finding.verdict) && !check_coverage(arena, a, &kernel, got, err))
        return false;
    if (!r->writes_more_than_zeros && verdict_passes(a->finding.verdict))
        finding_set(&a->finding, VACUOUS, "the original changes nothing%s in this launch, so it proves nothing",
                    bench->criteria->ignored.count ? " that is not ignored" : "");
    if (a->finding.verdict == DIFFERS && trial_keeps_state(a->trial))
        finding_set(&a->finding, DIFFERS, "%s; its own variables keep their values from one record to the next",
                    arena_strdup(arena, a->finding.reason));
    return !verdict_passes(a->finding.verdict) || run_further(arena, a, &kernel, err);
}

static void try_candidate(struct worker *w, struct bench *bench, const struct trial *trial)
{
    struct arena *scratch = arena_child(bench->arena);
    struct attempt attempt = {w, bench, .trial = trial};
    struct error err;

    if (!judge_candidate(scratch, &attempt, &err)) {
        end_if_lost(bench->channel, &err);
        attempt.finding = (struct finding){0};
        finding_set(&attempt.finding, FAILED, "%s", err.text);
        memory_forget(&bench->reference.memory);
    }
    /* The GPU's state may name pages of the scratch arena. */
    if (!memory_put(&bench->reference.memory, bench->reference.before, &err))
        end_with_fault(bench->channel, &err);
    channel_send(bench->channel, MESSAGE_FINDING, &attempt.finding);
    arena_release(scratch);
}

static bool set_up(struct worker *w, struct bench *bench, struct error *err)
{
    const struct recorded *recorded = bench->recorded;
    const struct record *record = &recorded->record;
    struct reference *r = &bench->reference;
    struct state after;
    CUmodule module;

    if (!arch_cubin_runs_on(recorded->module->cubin->arch, gpu.sm))
        return refuse(err, "it was recorded on sm_%u, and this GPU is sm_%u", record->sm, gpu.sm);
    memory_lay_out(bench->arena, record, &r->memory);
    if (!addresses_check(w->windows, record, err) || !memory_map(bench->arena, &r->memory, err))
        return false;
    if ((w->damaged = !states_read(bench->arena, &r->memory, recorded->directory, record, &r->before, &after, err)))
        return refuse(err, "the record is damaged: %s", arena_strdup(bench->arena, err->text));
    r->places = places_find(bench->arena, record, &r->memory, bench->criteria);
    r->tolerance = bench->criteria->tolerance;
    return ((module_load(bench->arena, recorded->module->image.bytes, &module, err) &&
             kernel_prepare(bench->arena, recorded, module, &(struct own_shape){0}, &r->memory, r->before,
                            &bench->original, err)) ||
            failed_in(err, "the original does not load")) &&
           bench_learn_original(bench, after, err);
}

static bool try_record(struct arena *arena, void *context, struct error *err)
{
    struct worker *w = context;
    const struct recorded *recorded = &w->replay->records.items[w->record];
    struct bench bench = {arena, &w->replay->criteria, recorded, .channel = &w->channel};

    if (!set_up(w, &bench, err))
        return false;
    for (size_t i = 0; i < recorded->trials.count; i++)
        if (!recorded->trials.items[i].settled) {
            channel_enter(&w->channel, STAGE_CANDIDATE, w->record, i);
            try_candidate(w, &bench, &recorded->trials.items[i]);
        }
    return true;
}

static bool start_driver(const struct worker *w, unsigned sm, struct error *err)
{
    /* A shim that is preloaded here too must not change the original. */
    for (enum option_id id = 0; id < OPTIONS; id++)
        unsetenv(option_specs[id].variable);
    if (!gpu_load_driver(err))
        return false;
    addresses_let_go(w->windows);
    if (!gpu_start_driver(err))
        return false;
    addresses_reserve(w->windows);
    return gpu_open_device(sm, err);
}

void worker_run(const struct replay *replay, const window_list *windows, int fd)
{
    struct worker w = {replay, windows, .channel.fd = fd};
    struct error err;

    for (; w.record < replay->records.count; w.record++) {
        const struct recorded *recorded = &replay->records.items[w.record];
        struct finding finding = {0};

        if (!recorded_is_open(recorded))
            continue;
        if (!gpu.stream && !start_driver(&w, recorded->record.sm, &err))
            end_with_fault(&w.channel, &err);
        channel_enter(&w.channel, STAGE_ORIGINAL, w.record, 0);
        w.damaged = false;
        if (arena_run_once(try_record, &w, &err))
            continue;
        end_if_lost(&w.channel, &err);
        finding.damaged = w.damaged;
        finding_set(&finding, UNCHECKED, "%s", err.text);
        channel_enter(&w.channel, STAGE_ORIGINAL, w.record, 0);
        channel_send(&w.channel, MESSAGE_FINDING, &finding);
    }
    _exit(0);
}

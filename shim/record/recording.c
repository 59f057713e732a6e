#include "record/recording.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/limits.h"
#include "host/guest.h"
#include "host/process.h"
#include "record/allocations.h"
#include "record/search.h"
#include "record/store.h"
#include "report/events.h"
#include "report/log.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#define PAUSES_IN_THE_BUDGET 6 /* the longest single one is this part of it */
#define BLOCKS_IN_A_COPY 8u
#define TIME_IS_SPENT "the program has been held up for all of `record_seconds`"

/* They wait for other GPUs, so a replay could only hang. */
static const char *const collectives[] = {"*nccl*", "*nvshmem*", "*cross_device_reduce*"};

struct recording {
    struct arena arena;
    struct recorded_launch launch;
    struct due due;
    struct pause pause;
    struct description description;
    struct record_store *store;
    uint8_t *copy;
    int64_t launched;
    arena_work *step;
};

static struct {
    _Atomic uint64_t records, skipped, bytes;
    _Atomic int64_t paused_ns;
} spent;

static uint64_t budget_bytes(void)
{
    return min64((uint64_t)process_if_started()->settings.of[OPTION_RECORD_MIB].number << 20, LIMIT_RECORD_BYTES);
}

static int64_t budget_ns(void)
{
    return MILLISECONDS(1000) * process_if_started()->settings.of[OPTION_RECORD_SECONDS].number;
}

void recorder_charge(int64_t ns)
{
    spent.paused_ns += ns;
}

struct note {
    const char *function, *reason;
};

static void fill_note(struct json event, const void *context)
{
    const struct note *note = context;

    json_add_text(event, "function", note->function);
    json_add_text(event, "reason", note->reason);
}

static void tell_skipped(const struct kernel *kernel, const char *reason)
{
    spent.skipped++;
    say_once(LOG_WARN, "a launch of %s is not recorded: %s", kernel->name, reason);
    event_write("unrecorded", fill_note, &(struct note){kernel->name, reason});
}

void recorder_skip(struct kernel *kernel, const struct due *due, const char *reason)
{
    const struct host_state host = host_state_save();

    tell_skipped(kernel, reason);
    sampler_advance(due);
    host_state_restore(host);
}

static const char *find_obstacle(const struct kernel *kernel)
{
    for (size_t i = 0; i < COUNT_OF(collectives); i++)
        if (fnmatch(collectives[i], kernel->name, 0) == 0)
            return "it talks to other GPUs, and cannot be replayed alone";
    if (!kernel->module->original.bytes.data)
        return "its module was loaded past the shim, or cannot be read";
    if (kernel->splice || (kernel->arms && !process_if_started()->ab))
        return "a replacement runs in its place; record without that, or under `ab`";
    if (process_if_started()->settings.of[OPTION_PASSES].path && !kernel->arms &&
        (spent.paused_ns > budget_ns() / 2 || spent.bytes > budget_bytes() / 2))
        return "half of the budget is spent, and the rest is kept for kernels that have a candidate";
    return spent.paused_ns >= budget_ns() ? TIME_IS_SPENT : NULL;
}

bool recorder_accepts(struct kernel *kernel, const struct due *due)
{
    const char *obstacle = find_obstacle(kernel);

    if (!sampler_take(due))
        return false;
    if (obstacle)
        recorder_skip(kernel, due, obstacle);
    return !obstacle;
}

static bool save_region(struct recording *r, const struct record_region *region, struct block_id *ids,
                        struct error *err)
{
    for (size_t block = 0; block < region_blocks(region); block++) {
        const uint64_t offset = block * RECORD_BLOCK_BYTES;
        const struct span contents =
            span_of(r->copy + block % BLOCKS_IN_A_COPY * RECORD_BLOCK_BYTES, region_block_size(region, block));

        if ((contents.data == r->copy &&
             !pause_read(&r->pause, region->address + offset, r->copy,
                         min64(region->size - offset, BLOCKS_IN_A_COPY * RECORD_BLOCK_BYTES), err)) ||
            !record_store_block(r->store, contents, &ids[block], err))
            return false;
        if (spent.bytes + r->store->staged_bytes > budget_bytes())
            return refuse(err, "the records would pass the %u MiB that `record_mib` allows",
                          (unsigned)(budget_bytes() >> 20));
    }
    return true;
}

static bool save_memory(struct recording *r, bool after, struct error *err)
{
    const region_list *regions = &r->description.record.regions;

    for (struct record_region *region = regions->items; region && region < regions->items + regions->count; region++) {
        struct block_id **ids = after ? &region->after : &region->before;

        if (!save_region(r, region, *ids = ARENA_NEW(&r->arena, struct block_id, region_blocks(region)), err))
            return false;
    }
    return true;
}

static bool save_before(struct arena *arena, void *context, struct error *err)
{
    struct recording *r = context;
    struct description *d = &r->description;

    r->copy = arena_alloc(arena, BLOCKS_IN_A_COPY * RECORD_BLOCK_BYTES);
    return (r->store = record_store_open(arena, process_if_started()->settings.of[OPTION_RECORD].path, err)) &&
           pause_await_stream(&r->pause, err) && describe_launch(arena, &r->launch, d, err) &&
           search_memory(arena, &d->record, &d->layout, &r->pause, budget_bytes(), err) && save_memory(r, false, err);
}

static bool changes_memory(const struct record *record)
{
    for (size_t i = 0; i < record->regions.count; i++)
        if (region_changed(&record->regions.items[i]))
            return true;
    return false;
}

/* A launch that changes nothing proves nothing, so its record is kept only while its shape has no other. */
static bool commit(struct arena *arena, struct recording *r, struct error *err)
{
    const struct record *record = &r->description.record;
    struct series *series = r->due.series;
    const bool changes = changes_memory(record);
    unsigned number;

    if (!changes && (series->has_changes || series->vacuous))
        return true;
    if (!dump_save(arena, path_join(arena, r->store->directory, RECORD_CODE_DIRECTORY), &r->description.code, err) ||
        !record_store_commit(r->store, record, &number, err))
        return false;
    if (series->vacuous)
        record_store_remove(r->store, series->vacuous);
    spent.records += !series->vacuous;
    spent.bytes += r->store->staged_bytes;
    series->has_changes = changes;
    series->vacuous = changes ? 0 : number;
    if (series->shared) {
        const char *reason = arena_printf(
            arena, "it has more than %u launch shapes, and only a sample of the others is recorded", MOST_SERIES);

        say_once(LOG_INFO, "%s: %s", record->function, reason);
        event_write("unrecorded", fill_note, &(struct note){record->function, reason});
    }
    if (record->partial)
        say_once(LOG_WARN,
                 "the records of %s hold only a part of the memory that it may reach, to stay within `record_mib`",
                 record->function);
    event_write("record", fill_note, &(struct note){.function = record->function});
    return true;
}

static bool save_after(struct arena *arena, void *context, struct error *err)
{
    struct recording *r = context;

    if (!pause_await_stream(&r->pause, err))
        return false;
    r->description.record.launch = r->due.launch;
    r->description.record.took_us = (uint64_t)(clock_ns(CLOCK_MONOTONIC) - r->launched) / 1000;
    return save_memory(r, true, err) && commit(arena, r, err);
}

static bool run_step(struct arena *unused, void *context, struct error *err)
{
    struct recording *r = context;

    (void)unused;
    return arena_run(&r->arena, r->step, r, err);
}

static bool take_step(struct recording *r, arena_work *step)
{
    struct error err;

    r->step = step;
    if (run_without_signals(run_step, r, &err))
        return true;
    tell_skipped(r->launch.handle->kernel, err.text);
    /* Its next launch would most likely use up as much again. */
    if (r->pause.timed_out)
        sampler_give_up(r->launch.handle->kernel);
    return false;
}

static void finish(struct recording *r)
{
    const int64_t began = r->pause.began;

    sampler_advance(&r->due);
    arena_release(&r->arena);
    free(r);
    recorder_charge(clock_ns(CLOCK_MONOTONIC) - began);
}

struct recording *recording_begin(const struct recorded_launch *launch, const struct due *due)
{
    const int64_t now = clock_ns(CLOCK_MONOTONIC), longest = budget_ns() / PAUSES_IN_THE_BUDGET,
                  left = budget_ns() - spent.paused_ns;

    struct recording *r = left > 0 ? malloc(sizeof *r) : NULL;

    if (!r) {
        recorder_skip(launch->handle->kernel, due, left > 0 ? "out of memory" : TIME_IS_SPENT);
        return NULL;
    }
    *r = (struct recording){.launch = *launch,
                            .due = *due,
                            .pause = {launch->stream, now, .deadline = now + (left < longest ? left : longest)}};
    if (!take_step(r, save_before)) {
        finish(r);
        return NULL;
    }
    r->launched = clock_ns(CLOCK_MONOTONIC);
    return r;
}

void recording_end(struct recording *r, CUresult result)
{
    if (result == CUDA_SUCCESS)
        take_step(r, save_after);
    finish(r);
}

void recorder_report(void)
{
    const struct setting *settings = process_if_started()->settings.of;
    const char *globs = settings[OPTION_RECORD_KERNELS].text;

    if (!settings[OPTION_RECORD].path)
        return;
    if (sampler_met_any())
        say(LOG_INFO,
            "recorded %" PRIu64 " launches in %s (%.1f MiB of new data, %.1f s of pauses); %" PRIu64 " skipped",
            spent.records, settings[OPTION_RECORD].path, (double)spent.bytes / (1 << 20), (double)spent.paused_ns / 1e9,
            spent.skipped);
    else if (globs)
        say(LOG_WARN,
            "nothing was recorded: no launched kernel matches " NAME_FORMAT
            ", by its mangled or its bare name; `--profile` lists them",
            globs);
    else
        say(LOG_WARN, "nothing was recorded: no kernel was launched");
}

void recorder_restart(void)
{
    allocations_restart();
    spent.records = spent.skipped = 0;
}

#include "timing/measures.h"

#include "base/clock.h"
#include "base/hash.h"
#include "host/guest.h"
#include "host/lock.h"
#include "host/process.h"
#include "registry/examine.h"
#include "report/log.h"
#include "timing/draw.h"

#include <stdlib.h>
#include <unistd.h>

static struct measure *measures; /* LOCK_TIMING */

static void tell_no_memory(void)
{
    say_once(LOG_WARN, "some launches are not timed: out of memory");
}

/* Another for each run, or running a program again would repeat a false alarm. */
static uint64_t fresh_seed(uint64_t key)
{
    return draw_bits(key ^ (uint64_t)clock_ns(CLOCK_REALTIME), (uint64_t)getpid());
}

struct description {
    const char *function, *library;
    uint64_t code, cubin;
    const struct outcome *replacement; /* NULL for the profile */
    struct measure *measure;
};

static bool describe(struct arena *arena, void *context, struct error *err)
{
    const struct description *d = context;
    const char *dump = process_if_started()->settings.of[OPTION_DUMP].path;
    struct kernel_result *subject = &d->measure->subject;

    (void)err;
    subject->function = arena_strdup(arena, d->function);
    subject->code = d->code ? arena_printf(arena, HASH_FORMAT, d->code) : NULL;
    subject->library = d->library ? arena_strdup(arena, d->library) : NULL;
    subject->dump = dump && d->cubin ? arena_printf(arena, "%s/" HASH_FORMAT ".cubin", dump, d->cubin) : NULL;
    if (!d->replacement)
        return true;
    subject->file = arena_strdup(arena, d->replacement->file);
    subject->file_hash = arena_printf(arena, HASH_FORMAT, d->measure->file_hash);
    subject->began_us = (uint64_t)clock_ns(CLOCK_REALTIME) / 1000;
    subject->control = d->replacement->control;
    return true;
}

void measure_free(struct measure *measure)
{
    timings_free(&measure->timings);
    arena_release(&measure->arena);
    free(measure);
}

static struct measure *find_or_add(struct description *d)
{
    struct measure *made = d->measure = calloc(1, sizeof *made), *measure;
    struct error err;

    if (!made)
        return NULL;
    made->file_hash = d->replacement ? d->replacement->file_hash : 0;
    made->key = hash_more(draw_bits(d->code, made->file_hash), span_of_text(d->function));
    made->timings = (struct timings){.compares = d->replacement, .seed = fresh_seed(made->key)};

    const bool described = arena_run(&made->arena, describe, d, &err);
    lock_take(LOCK_TIMING);
    HASH_FIND(hh, measures, &made->key, sizeof made->key, measure);
    if (!measure && described) {
        HASH_ADD(hh, measures, key, sizeof made->key, made);
        measure = made->hh.tbl ? made : NULL;
    }
    if (measure)
        measure->references++;
    lock_drop(LOCK_TIMING);
    if (measure != made)
        measure_free(made);
    return measure;
}

struct measure *measure_comparison(const struct outcome *outcome)
{
    return find_or_add(&(struct description){outcome->function, .code = outcome->code_before, .replacement = outcome});
}

void measure_release(struct measure *comparison)
{
    lock_take(LOCK_TIMING);
    comparison->references--;
    lock_drop(LOCK_TIMING);
}

struct measure *measure_profile(struct kernel *kernel)
{
    struct measure *measure = kernel->profile;

    if (measure)
        return measure;

    const struct host_state host = host_state_save();
    const uint64_t name = hash_bytes(span_of_text(kernel->name));
    struct module *module = kernel->module;
    struct description d = {kernel->name, .library = module->origin};
    module_examine_once(module);
    for (size_t i = 0; i < module->code_hashes.count; i++)
        if (module->code_hashes.items[i].name == name) {
            d.code = module->code_hashes.items[i].code;
            d.cubin = module->code_hashes.items[i].cubin;
        }
    if (!(kernel->profile = measure = find_or_add(&d)))
        tell_no_memory();
    host_state_restore(host);
    return measure;
}

struct draw measure_draw(struct measure *measure, const struct launch_shape *shape, CUdevice device)
{
    struct draw draw = {0};

    if (!measure)
        return draw;
    lock_take(LOCK_TIMING);
    draw.measure = timings_draw(&measure->timings, shape, device, &draw.ticket) ? measure : NULL;
    lock_drop(LOCK_TIMING);
    if (!draw.measure)
        tell_no_memory();
    return draw;
}

void measure_cancel(struct draw *draw)
{
    if (!draw->measure)
        return;
    lock_take(LOCK_TIMING);
    timings_cancel(&draw->measure->timings, &draw->ticket);
    lock_drop(LOCK_TIMING);
    *draw = (struct draw){0};
}

struct measure *measures_first(void)
{
    assert_locked(LOCK_TIMING);
    return measures;
}

bool measure_detach(struct measure *comparison)
{
    assert_locked(LOCK_TIMING);
    if (!comparison->references)
        HASH_DEL(measures, comparison);
    return !comparison->references;
}

void measures_restart(void)
{
    for (struct measure *measure = measures_first(); measure; measure = measure->hh.next) {
        timings_free(&measure->timings);
        measure->timings = (struct timings){.compares = measure->timings.compares, .seed = fresh_seed(measure->key)};
        measure->inherited = true;
        measure->reported = measure->appended = 0;
        measure->place = (struct event_place){0};
    }
}

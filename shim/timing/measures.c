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

static struct measure *measures; /* LOCK_TIMING */

static void tell_no_memory(void)
{
    say_once(LOG_WARN, "some launches are not timed: out of memory");
}

#define FIRST_REVIEW 32u
#define TRIAL_LAUNCHES 16 /* of a stopped candidate on a shape that is new to it */

struct description {
    const char *function, *library;
    uint64_t code, reach, cubin, file_hash;
    bool shares_code;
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
    subject->reach = d->reach ? arena_printf(arena, HASH_FORMAT, d->reach) : NULL;
    subject->library = d->library ? arena_strdup(arena, d->library) : NULL;
    subject->dump = dump && d->cubin ? arena_printf(arena, "%s/" HASH_FORMAT ".cubin", dump, d->cubin) : NULL;
    subject->shares_code = d->shares_code;
    if (!d->replacement)
        return true;
    subject->file = arena_strdup(arena, d->replacement->file);
    subject->file_hash = arena_printf(arena, HASH_FORMAT, d->replacement->file_hash);
    subject->began_us = (uint64_t)clock_ns(CLOCK_REALTIME) / 1000;
    subject->control = d->replacement->control;
    return true;
}

void measure_free(struct measure *measure)
{
    timings_free(&measure->timings);
    timings_free(&measure->graphs);
    arena_release(&measure->arena);
    free(measure);
}

static void start_timings(struct measure *measure, bool compares)
{
    measure->timings = measure->graphs = (struct timings){.compares = compares, .seed = measure->key};
    measure->next_review = FIRST_REVIEW;
}

static struct measure *find_or_add(struct description *d)
{
    struct measure *made = d->measure = calloc(1, sizeof *made), *measure;
    struct error err;

    if (!made)
        return NULL;
    made->file_hash = d->file_hash;
    made->key = hash_more(draw_bits(d->code ^ d->reach, d->replacement ? d->replacement->file_hash : 0),
                          span_of_text(d->function));
    start_timings(made, d->replacement);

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

struct measure *measure_comparison(const struct outcome *subject, uint64_t file_hash, uint64_t reach)
{
    return find_or_add(&(struct description){subject->function, .code = subject->code_before, .reach = reach,
                                             .file_hash = file_hash, .replacement = subject});
}

void measure_retain(struct measure *comparison)
{
    lock_take(LOCK_TIMING);
    comparison->references++;
    lock_drop(LOCK_TIMING);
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
            d.reach = module->code_hashes.items[i].reach;
            d.cubin = module->code_hashes.items[i].cubin;
        }
    for (size_t i = 0; i < module->code_hashes.count; i++)
        d.shares_code |= module->code_hashes.items[i].code == d.code && module->code_hashes.items[i].name != name;
    kernel->profile = measure = find_or_add(&d);
    if (!measure)
        tell_no_memory();
    host_state_restore(host);
    return measure;
}

/* Drops the lock. */
static struct draw drawn(struct measure *measure, struct ticket ticket)
{
    lock_drop(LOCK_TIMING);
    if (!ticket.group)
        tell_no_memory();
    return (struct draw){ticket.group ? measure : NULL, ticket};
}

struct draw measure_draw(struct measure *profile, const struct launch_shape *shape)
{
    if (!profile)
        return (struct draw){0};
    lock_take(LOCK_TIMING);
    return drawn(profile, timings_profile(&profile->timings, shape));
}

struct draw measure_compare(struct measure *comparison, const struct turn *turn)
{
    lock_take(LOCK_TIMING);
    return drawn(comparison, timings_compare(&comparison->timings, turn));
}

struct draw measure_compare_graph(struct measure *comparison, const struct turn *turn)
{
    lock_take(LOCK_TIMING);
    return drawn(comparison, timings_compare(&comparison->graphs, turn));
}

void measure_pass(struct measure *comparison, const struct turn *turn)
{
    lock_take(LOCK_TIMING);
    const struct ticket ticket = timings_compare(&comparison->timings, turn);
    if (ticket.group && timings_timed_like(&ticket) < TRIAL_LAUNCHES)
        comparison->grace = TRIAL_LAUNCHES;
    drawn(comparison, ticket);
}

struct draw measure_sample(struct measure *profile, const struct launch_shape *shape, uint32_t nodes, float stands_for)
{
    if (!profile)
        return (struct draw){0};
    lock_take(LOCK_TIMING);
    return drawn(profile, timings_sample(&profile->timings, shape, nodes, stands_for));
}

void measure_count(struct measure *profile, const struct launch_shape *shape, uint64_t launches)
{
    lock_take(LOCK_TIMING);
    const bool counted = profile && timings_count(&profile->timings, shape, launches);
    lock_drop(LOCK_TIMING);
    if (!counted)
        tell_no_memory();
}

void measure_add_time(const struct draw *draw, float microseconds)
{
    struct measure *measure = draw->measure;

    assert_locked(LOCK_TIMING);
    timings_add(&draw->ticket, microseconds);
    if (measure->candidates < 2 || measure->timings.timed < measure->next_review)
        return;

    struct estimate estimate = timings_estimate(&measure->timings);
    estimate.candidates = measure->candidates;
    measure->stopped = estimate_is_clearly_slower(&estimate);
    measure->next_review =
        measure->timings.timed + (measure->stopped ? TRIAL_LAUNCHES / 2 : measure->timings.timed / 4);
}

void measure_cancel(struct draw *draw)
{
    if (!draw->measure)
        return;
    lock_take(LOCK_TIMING);
    timings_cancel(&draw->ticket);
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
        timings_free(&measure->graphs);
        start_timings(measure, measure->timings.compares);
        measure->inherited = true;
        measure->reported = measure->appended = 0;
        measure->place = (struct event_place){0};
    }
}

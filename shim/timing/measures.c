#include "base/hash.h"
#include "report/log.h"
#include "swap/variants.h"
#include "timing/measure_records.h"

#include <stdlib.h>

#define WARM_UP_PAIRS 3u /* of each shape: cold caches, and the variant's own lazy load */

struct measure *_Atomic all_measures;

static struct measure *by_key;

static void free_measure(struct measure *measure)
{
    free(measure->function);
    free(measure->file);
    free(measure->library);
    free(measure);
}

static struct measure *add_measure(const struct measure *draft)
{
    struct measure *measure = calloc(1, sizeof *measure);

    if (!measure)
        return NULL;
    *measure = *draft;
    measure->function = strdup(draft->function);
    measure->file = draft->file ? strdup(draft->file) : NULL;
    measure->library = draft->library ? strdup(draft->library) : NULL;
    if (measure->function && (measure->file || !draft->file))
        HASH_ADD(hh, by_key, key, sizeof measure->key, measure);
    if (!measure->hh.tbl) {
        free_measure(measure);
        return NULL;
    }
    measure->next = all_measures;
    all_measures = measure;
    return measure;
}

/* A module that is loaded again and again adds to the same measures. */
static struct measure *find_measure(struct measure *draft)
{
    struct measure *measure;

    draft->key = hash_more(hash_more(draft->code, span_of(&draft->file_hash, sizeof draft->file_hash)),
                           span_of_text(draft->function));
    shim_lock();
    HASH_FIND(hh, by_key, &draft->key, sizeof draft->key, measure);
    if (!measure)
        measure = add_measure(draft);
    shim_unlock();
    return measure;
}

struct measure *measure_for_trial(const struct outcome *outcome)
{
    return find_measure(&(struct measure){.is_trial = true,
                                          .control = outcome->control,
                                          .code = outcome->code_before,
                                          .file_hash = outcome->file_hash,
                                          .function = (char *)outcome->function,
                                          .file = (char *)outcome->file});
}

void measure_resume(struct measure *measure, const struct kernel *kernel)
{
    measure->ended = measure->concluded = false;
    if (kernel->in_graph)
        measure->in_graph = true;
}

void measure_end(struct measure *measure)
{
    measure->ended = true;
}

__attribute__((noinline)) static struct measure *start_profile(struct kernel *kernel)
{
    const struct host_state host = host_state_save();
    const struct module *module = kernel->module;
    const uint64_t name = hash_bytes(span_of_text(kernel->name));
    struct measure draft = {.function = kernel->name, .library = (char *)module->origin};

    for (size_t i = 0; i < module->code_hashes.count; i++)
        if (module->code_hashes.items[i].name == name) {
            draft.code = module->code_hashes.items[i].code;
            draft.cubin = module->code_hashes.items[i].cubin;
        }

    struct measure *measure = find_measure(&draft);
    kernel->profile = measure;
    if (!measure)
        say_once(LOG_WARN, "some launches are not timed: out of memory");
    host_state_restore(host);
    return measure;
}

/* SplitMix64's finaliser. */
static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

__attribute__((noinline)) static struct shape_measure *add_shape(struct measure *measure, size_t cell,
                                                                 const struct launch_shape *shape, CUcontext context)
{
    const struct host_state host = host_state_save();
    const bool compared = measure->is_trial && cell < MOST_SHAPES;
    struct shape_measure *added = calloc(1, sizeof *added + (compared ? sizeof(struct trial_data) : 0)), *other = NULL;

    if (added) {
        if (cell < MOST_SHAPES)
            added->shape = *shape;
        added->context = context;
        added->seed = scramble(measure->key + cell);
        added->trial = compared ? (struct trial_data *)(added + 1) : NULL;
        if (!atomic_compare_exchange_strong(&measure->shapes[cell], &other, added))
            free(added);
    } else {
        say_once(LOG_WARN, "some launches are not timed: out of memory");
    }
    host_state_restore(host);
    return measure->shapes[cell];
}

static struct shape_measure *find_shape(struct measure *measure, const struct launch_shape *shape, CUcontext context)
{
    const uint64_t start = scramble((uint64_t)shape->grid[0] << 32 ^ (uint64_t)shape->grid[1] << 16 ^ shape->grid[2] ^
                                    (uint64_t)shape->block[0] << 48 ^ (uint64_t)shape->dynamic_shared << 8);

    for (size_t probe = 0; probe <= MOST_SHAPES; probe++) {
        const size_t cell = probe < MOST_SHAPES ? (start + probe) % MOST_SHAPES : MOST_SHAPES;
        struct shape_measure *found = atomic_load_explicit(&measure->shapes[cell], memory_order_acquire);

        if (!found)
            found = add_shape(measure, cell, shape, context);
        if (!found || cell == MOST_SHAPES ||
            (found->context == context && memcmp(&found->shape, shape, sizeof *shape) == 0))
            return found;
    }
    return NULL;
}

void measure_draw(struct measure *measure, const struct launch *launch, CUcontext context, struct sample *sample)
{
    struct shape_measure *shape = find_shape(measure, &launch->shape, context);

    if (launch->config && launch_has_attribute(launch, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION))
        atomic_store_explicit(&measure->overlaps, true, memory_order_relaxed);
    if (!shape)
        return;

    const uint64_t number = shape->launches++;
    sample->pair = number / 2;
    sample->is_replacement = (number ^ scramble(shape->seed + sample->pair)) & 1;
    sample->trial = shape->trial && sample->pair >= WARM_UP_PAIRS ? shape : NULL;
}

struct shape_measure *measures_count_profiled(struct kernel *kernel, const struct launch_shape *shape)
{
    struct measure *measure = kernel->profile ? kernel->profile : start_profile(kernel);
    struct shape_measure *found = measure ? find_shape(measure, shape, NULL) : NULL;

    if (found)
        found->launches++;
    return found;
}

void measures_note_graph(struct kernel *kernel)
{
    struct measure *profile = process_if_started()->profile ? start_profile(kernel) : NULL;
    const struct variant *variant = kernel->variant;

    if (profile)
        profile->in_graph = true;
    if (variant && variant->measure)
        variant->measure->in_graph = true;
}

static void add_to_trial(const struct sample *sample, float us)
{
    struct trial_data *trial = sample->trial->trial;
    const size_t cell = sample->pair % OPEN_PAIRS;

    if (trial->open[cell].pair != sample->pair + 1) {
        trial->open[cell].pair = sample->pair + 1;
        trial->open[cell].us = us;
        return;
    }

    /* Reservoir sampling: every pair so far is equally likely to be among those kept. */
    const uint64_t count = trial->pair_count++;
    const uint64_t place = count < KEPT_PAIRS ? count : scramble(~sample->trial->seed + count) % (count + 1);
    if (place < KEPT_PAIRS)
        trial->pairs[place] = sample->is_replacement ? (struct timed_pair){trial->open[cell].us, us}
                                                     : (struct timed_pair){us, trial->open[cell].us};
}

void measures_add(const struct sample *sample, float microseconds)
{
    if (sample->profile) {
        sample->profile->timed++;
        sample->profile->total_us += microseconds;
    }
    if (sample->trial && microseconds > 0)
        add_to_trial(sample, microseconds);
}

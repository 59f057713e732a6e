#include "record/sampler.h"

#include "base/hash.h"
#include "cubin/names.h"
#include "host/counters.h"
#include "host/lock.h"
#include "host/process.h"
#include "timing/draw.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGEST_GLOB 1024u

/* In a kernel's `record_key`. Higher values are keys. */
enum { NOT_ASKED, NOT_NAMED, GIVEN_UP };

/* LOCK_NOTES. */
static struct series *all_series;
static struct counters series_counts;

static atomic_bool met_any;

bool sampler_names(const char *function)
{
    const char *globs = process_if_started()->settings.of[OPTION_RECORD_KERNELS].text;
    const struct span base = name_base(function);
    char glob[LONGEST_GLOB], bare[LONGEST_GLOB];

    if (!globs)
        return true;
    snprintf(bare, sizeof bare, "%.*s", (int)base.size, base.data);
    for (size_t length; *(globs += strspn(globs, ", ")); globs += length) {
        length = strcspn(globs, ", ");
        snprintf(glob, sizeof glob, "%.*s", (int)length, globs);
        if (span_equal(span_of(globs, length), span_of_text(function)) || fnmatch(glob, function, 0) == 0 ||
            fnmatch(glob, bare, 0) == 0)
            return true;
    }
    return false;
}

/* Under `passes` a replacement waits for records, so its kernels are chosen too. */
static bool is_chosen(struct kernel *kernel)
{
    if (process_if_started()->settings.of[OPTION_PASSES].path && kernel->arms)
        return true;
    if (kernel->record_key == NOT_ASKED && !sampler_names(kernel->name))
        kernel->record_key = NOT_NAMED;
    return kernel->record_key != NOT_NAMED;
}

/* The same for a module that is loaded again, and another for other code of the same name. */
static uint64_t key_of(struct kernel *kernel)
{
    if (kernel->record_key < GIVEN_UP)
        kernel->record_key =
            max64(hash_more(hash_bytes(span_of_text(kernel->name)), kernel->module->original.bytes), GIVEN_UP + 1);
    return kernel->record_key;
}

static struct series *find_series(uint64_t key)
{
    struct series *series;

    HASH_FIND(hh, all_series, &key, sizeof key, series);
    return series;
}

static struct series *add_series(uint64_t key, bool shared)
{
    struct series *series = calloc(1, sizeof *series);

    if (!series)
        return NULL;
    series->key = key;
    series->shared = shared;
    HASH_ADD(hh, all_series, key, sizeof key, series);
    if (series->hh.tbl)
        return series;
    free(series);
    return NULL;
}

static struct series *series_for(uint64_t kernel_key, const struct launch_shape *shape)
{
    const uint64_t key = hash_more(kernel_key, span_of(shape, sizeof *shape));
    struct series *series = find_series(key);

    if (series || (series = find_series(kernel_key)))
        return series;

    const bool shared = counters_count_repeat(&series_counts, kernel_key, SIZE_MAX) > MOST_SERIES;
    return add_series(shared ? kernel_key : key, shared);
}

struct due sampler_count(struct kernel *kernel, const struct launch_shape *shape, uint32_t launches)
{
    struct due due = {0};

    if (kernel->record_key == GIVEN_UP || !is_chosen(kernel))
        return due;

    const uint64_t key = key_of(kernel);
    met_any = true;
    lock_take(LOCK_NOTES);
    struct series *series = series_for(key, shape);
    if (series && (series->launches += launches) >= series->next) {
        const uint32_t position = (uint32_t)(draw_bits(key, series->launches) % launches);

        due = (struct due){series, series->launches - launches + position + 1, position};
    }
    lock_drop(LOCK_NOTES);
    return due;
}

bool sampler_take(const struct due *due)
{
    lock_take(LOCK_NOTES);
    const bool is_free = !due->series->taken && due->series->launches >= due->series->next;
    due->series->taken |= is_free;
    lock_drop(LOCK_NOTES);
    return is_free;
}

void sampler_advance(const struct due *due)
{
    lock_take(LOCK_NOTES);
    due->series->next = 2 * due->series->launches;
    due->series->taken = false;
    lock_drop(LOCK_NOTES);
}

void sampler_give_up(struct kernel *kernel)
{
    kernel->record_key = GIVEN_UP;
}

bool sampler_met_any(void)
{
    return met_any;
}

#include "swap/arms.h"

#include "host/lock.h"
#include "timing/draw.h"

#include <stdlib.h>

_Atomic uint64_t arms_generation;

struct arms *arms_acquire(const struct kernel *kernel)
{
    if (!atomic_load_explicit(&kernel->arms, memory_order_relaxed))
        return NULL;
    lock_take(LOCK_REGISTRY);
    struct arms *arms = kernel->arms;
    if (arms)
        arms->references++;
    lock_drop(LOCK_REGISTRY);
    return arms;
}

void arms_release(struct arms *arms)
{
    if (!arms || atomic_fetch_sub(&arms->references, 1) != 1)
        return;
    for (const struct arm *arm = arms->items; arm < arms->items + arms->count; arm++) {
        if (arm->comparison)
            measure_release(arm->comparison);
        second_image_release(arm->image);
    }
    free(arms);
}

struct lot arms_choose(const struct arms *arms, uint64_t coin)
{
    const struct arm *first = NULL, *running = NULL;
    uint64_t highest = 0, highest_running = 0;

    for (const struct arm *arm = arms->items; arm < arms->items + arms->count; arm++) {
        const uint64_t number = draw_bits(coin, arm->image->subject.file_hash);

        if (number >= highest) {
            first = arm;
            highest = number;
        }
        if (!(arm->comparison && arm->comparison->stopped && arms->count > 1) && number >= highest_running) {
            running = arm;
            highest_running = number;
        }
    }
    return first == running || !first->comparison || measure_takes_grace(first->comparison)
               ? (struct lot){first, NULL}
               : (struct lot){running, first};
}

static void add_arm(struct arms *arms, struct arm arm)
{
    arms->items[arms->count++] = arm;
    arm.image->references++;
}

static void replace(struct kernel *kernel, struct arms *arms)
{
    lock_take(LOCK_REGISTRY);
    struct arms *old = atomic_exchange(&kernel->arms, arms);
    lock_drop(LOCK_REGISTRY);
    arms_generation++;
    arms_release(old);
}

bool arms_exchange(struct kernel *kernel, const struct second_image *removed, struct second_image *added,
                   bool alternates)
{
    const struct arms *old = kernel->arms;
    const size_t count = old ? old->count : 0;
    struct arms *arms = calloc(1, sizeof *arms + (count + 1) * sizeof *arms->items);
    struct measure *comparison = NULL;

    assert_locked(LOCK_WRITER);
    if (!arms ||
        (added && alternates &&
         !(comparison = measure_comparison(&added->subject, added->outcomes.items[0].file_hash, added->reach)))) {
        free(arms);
        return false;
    }
    arms->references = 1;
    for (size_t i = 0; i < count; i++) {
        if (old->items[i].image == removed)
            continue;
        add_arm(arms, old->items[i]);
        if (old->items[i].comparison)
            measure_retain(old->items[i].comparison);
    }
    if (added)
        add_arm(arms, (struct arm){added, comparison});
    for (const struct arm *arm = arms->items; arm < arms->items + arms->count; arm++)
        if (arm->comparison)
            arm->comparison->candidates = max32(arm->comparison->candidates, (uint32_t)arms->count);
    if (!kernel->ever_swapped) {
        kernel->ever_swapped = true;
        kernel->next_swapped = kernel->module->swapped;
        kernel->module->swapped = kernel;
    }
    if (!arms->count) {
        free(arms);
        arms = NULL;
    }
    replace(kernel, arms);
    return true;
}

void arms_drop_all(struct module *module)
{
    for (struct kernel *kernel = module->swapped; kernel; kernel = kernel->next_swapped)
        replace(kernel, NULL);
}

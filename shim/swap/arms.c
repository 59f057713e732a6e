#include "swap/arms.h"

#include "host/lock.h"
#include "report/log.h"

#include <stdlib.h>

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

struct arms *arms_make(struct second_image *const *images, size_t count, bool alternate)
{
    struct arms *arms = calloc(1, sizeof *arms + count * sizeof *arms->items);

    if (!arms)
        return NULL;
    arms->references = 1;
    for (; arms->count < count; arms->count++) {
        struct arm *arm = &arms->items[arms->count];

        if (alternate && !(arm->comparison = measure_comparison(&images[arms->count]->subject))) {
            arms_release(arms);
            return NULL;
        }
        arm->image = images[arms->count];
        arm->image->references++;
    }
    return arms;
}

static void replace(struct kernel *kernel, struct arms *arms)
{
    lock_take(LOCK_REGISTRY);
    struct arms *old = atomic_exchange(&kernel->arms, arms);
    lock_drop(LOCK_REGISTRY);
    arms_release(old);
}

void arms_publish(struct kernel *kernel, struct arms *arms)
{
    assert_locked(LOCK_WRITER);
    if (!kernel->ever_swapped) {
        kernel->ever_swapped = true;
        kernel->next_swapped = kernel->module->swapped;
        kernel->module->swapped = kernel;
    }
    replace(kernel, arms);
}

void arms_drop_all(struct module *module)
{
    for (struct kernel *kernel = module->swapped; kernel; kernel = kernel->next_swapped)
        replace(kernel, NULL);
}

void arms_warn_of_graph(const struct kernel *kernel)
{
    struct arms *arms = kernel->in_graph ? arms_acquire(kernel) : NULL;

    for (size_t i = 0; arms && i < arms->count; i++) {
        if (arms->items[i].comparison)
            arms->items[i].comparison->in_graph = true;
        say_once(
            LOG_WARN,
            "%s: %s runs inside a CUDA graph, where it is neither swapped nor timed; turn the program's graphs off, "
            "or start it again without `ab`, which applies the file at load",
            arms->items[i].image->subject.file, kernel->name);
    }
    arms_release(arms);
}

#include "swap/ahead.h"

#include "driver/driver.h"
#include "host/guest.h"
#include "host/process.h"
#include "registry/contexts.h"
#include "registry/modules.h"
#include "swap/arms.h"
#include "swap/second_module.h"

static void load_arms(const struct kernel *kernel, struct context *context)
{
    struct arms *arms = arms_acquire(kernel);

    for (size_t i = 0; arms && i < arms->count; i++)
        if (second_image_excerpt(arms->items[i].image, context->sm))
            second_module_for(arms->items[i].image, context);
    arms_release(arms);
}

void load_ahead_for_function(const struct handle *function)
{
    if (function && function->context)
        load_arms(function->kernel, function->context);
}

static bool load_libraries(struct arena *arena, void *context, struct error *err)
{
    const struct held_modules modules = modules_hold(arena);

    (void)err;
    for (size_t i = 0; i < modules.count; i++)
        for (const struct kernel *kernel = modules.items[i]->swapped; kernel && modules.items[i]->is_library;
             kernel = kernel->next_swapped)
            load_arms(kernel, context);
    return true;
}

void load_ahead_in_context(CUcontext handle)
{
    CUmoduleLoadingMode mode;

    if (!arms_generation || DRIVER(cuModuleGetLoadingMode)(&mode) != CUDA_SUCCESS || mode != CU_MODULE_EAGER_LOADING)
        return;

    const struct host_state host = host_state_save();
    struct context *context = context_for(handle);
    /* Whatever fails here is tried again, and said, at the first launch. */
    if (context)
        arena_run_once(load_libraries, context, &(struct error){0});
    host_state_restore(host);
}

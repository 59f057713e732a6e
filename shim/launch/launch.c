#include "launch/launch.h"

#include "driver/driver.h"
#include "graphs/graphs.h"
#include "hooks/hooks.h"
#include "registry/adopt.h"
#include "registry/explain.h"
#include "swap/variants.h"
#include "timing/measures.h"
#include "timing/timers.h"

_Atomic int launch_watchers;

/* Another preload can lead a call through our wrappers a second time. */
static _Thread_local bool launching __attribute__((tls_model("initial-exec")));

bool launch_has_attribute(const struct launch *launch, CUlaunchAttributeID id)
{
    for (unsigned i = 0; launch->config && launch->config->attrs && i < launch->config->numAttrs; i++)
        if (launch->config->attrs[i].id == id)
            return launch->config->attrs[i].value.cooperative; /* the first int of the union */
    return false;
}

static inline CUresult issue(const struct launch *l, CUfunction function)
{
    const uint32_t *grid = l->shape.grid, *block = l->shape.block;

    if (l->form == LAUNCH_CONFIGURED)
        return ((CUresult(*)(LAUNCH_EX(DECLARED)))l->next)(l->config, function, l->parameters, l->extra);
    /* The cooperative call has one parameter less, and is none the worse for being given it. */
    return ((CUresult(*)(LAUNCH(DECLARED)))l->next)(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                    l->shape.dynamic_shared, l->stream, l->parameters, l->extra);
}

static CUresult issue_original(const struct launch *launch)
{
    const CUresult result = issue(launch, launch->function);

    if (result != CUDA_SUCCESS)
        explain_failed_launch(result, launch->function, &launch->shape);
    return result;
}

/* Applications find their graph nodes by function, so a captured launch must stay theirs. */
static inline bool is_captured(const struct launch *launch)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;

    return DRIVER(cuStreamIsCapturing)(launch_stream(launch), &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* A default stream is the current context's, and a CUkernel runs in its stream's. */
static inline CUcontext context_of(const struct launch *launch, const struct handle *handle)
{
    CUcontext context = handle->context;

    if ((uintptr_t)launch->stream <= (uintptr_t)CU_STREAM_PER_THREAD) {
        CUcontext current = driver_current_context();

        return current && context ? context : current;
    }
    if (!context)
        DRIVER(cuStreamGetCtx)(launch->stream, &context);
    return context;
}

/* If the driver rejects the variant's launch, nothing has run, and the original does. */
static inline __attribute__((always_inline)) CUresult issue_variant(const struct launch *launch,
                                                                    struct instance *instance, bool *ran)
{
    const CUresult rejection = issue(launch, instance->function);

    *ran = rejection == CUDA_SUCCESS;
    if (*ran)
        return rejection;

    const CUresult result = issue_original(launch);
    if (result == CUDA_SUCCESS)
        instance_give_up(instance, "the driver answered its launch with", rejection);
    return result;
}

__attribute__((noinline)) static CUresult issue_timed(const struct launch *launch, struct kernel *kernel,
                                                      struct instance *instance, CUcontext context, bool profile)
{
    struct sample sample = {0};
    bool ran = true;

    if (profile)
        sample.profile = measures_count_profiled(kernel, &launch->shape);
    if (instance && instance->variant->measure) {
        measure_draw(instance->variant->measure, launch, context, &sample);
        instance = sample.is_replacement ? instance : NULL;
    }
    /* Before the first event, so that the copy is not timed. */
    if (instance && !instance_copy_constants(instance, launch)) {
        instance = NULL;
        sample.trial = NULL;
    }

    struct timer *timer = sample.profile || sample.trial ? timer_start(context, launch_stream(launch)) : NULL;
    const CUresult result = instance ? issue_variant(launch, instance, &ran) : issue_original(launch);
    if (timer)
        timer_stop(timer, launch_stream(launch), result == CUDA_SUCCESS && ran ? &sample : NULL);
    return result;
}

static inline __attribute__((always_inline)) CUresult issue_in_context(const struct launch *launch,
                                                                       struct kernel *kernel, struct variant *variant,
                                                                       CUcontext context, bool profile)
{
    struct instance *instance = variant ? variant_instance(variant, launch, context) : NULL;
    bool ran;

    if (profile || (instance && variant->measure))
        return issue_timed(launch, kernel, instance, context, profile);
    return instance && instance_copy_constants(instance, launch) ? issue_variant(launch, instance, &ran)
                                                                 : issue_original(launch);
}

__attribute__((noinline)) static CUresult issue_in_other_context(const struct launch *launch, struct kernel *kernel,
                                                                 struct variant *variant, CUcontext context,
                                                                 bool profile)
{
    struct driver_scope scope = driver_enter(context);
    const CUresult result =
        scope.entered ? issue_in_context(launch, kernel, variant, context, profile) : issue_original(launch);

    driver_leave(&scope);
    return result;
}

__attribute__((no_stack_protector)) CUresult launch_watched(const struct launch *launch)
{
    const struct handle *handle = launching ? NULL : kernel_handle(launch->function);

    if (!handle)
        return issue_original(launch);

    struct kernel *kernel = handle->kernel;
    struct variant *variant = atomic_load_explicit(&kernel->variant, memory_order_acquire);
    const bool profile = process_if_started()->profile;
    /* Without a context the launch will fail, and a question of ours would add an error to the driver's log. */
    CUcontext context = variant || profile || graphs_capturing() ? context_of(launch, handle) : NULL;
    const bool captured = context && is_captured(launch);
    if (captured && graphs_capturing())
        graphs_note_kernel(kernel);
    if (!context || captured || !(variant || profile))
        return issue_original(launch);

    /* Our variant is a CUfunction, and our events belong to one context: it has to be the current one. */
    const bool elsewhere = !handle->context && (uintptr_t)launch->stream > (uintptr_t)CU_STREAM_PER_THREAD &&
                           context != driver_current_context();
    launching = true;
    const CUresult result = elsewhere ? issue_in_other_context(launch, kernel, variant, context, profile)
                                      : issue_in_context(launch, kernel, variant, context, profile);
    launching = false;
    return result;
}

CUresult launch_failed(CUresult result, CUfunction function, uint64_t blocks, unsigned block_x, unsigned block_y,
                       unsigned block_z, unsigned shared)
{
    explain_failed_launch(
        result, function,
        &(struct launch_shape){{(uint32_t)min64(blocks, UINT32_MAX), 1, 1}, {block_x, block_y, block_z}, shared});
    return result;
}

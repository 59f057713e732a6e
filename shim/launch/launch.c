#include "launch/launch.h"

#include "driver/driver.h"
#include "graphs/graphs.h"
#include "host/process.h"
#include "registry/adopt.h"
#include "registry/captures.h"
#include "registry/contexts.h"
#include "registry/explain.h"
#include "swap/arms.h"
#include "swap/fitness.h"
#include "swap/second_module.h"
#include "timing/timers.h"

#include <errno.h>

/* Another preload can lead a call through our wrappers a second time. */
static _Thread_local bool launching __attribute__((tls_model("initial-exec")));

struct launch {
    const struct launch_call *call;
    struct handle *handle;
    struct context *context;
    const struct arm *arm;        /* NULL if the program's module is all there is to run */
    struct second_module *second; /* the arm's */
    CUfunction original;
    struct sample sample;
    bool follows_copy; /* of ours, which it must not overlap */
    struct timer *timer;
};

static CUresult explain(const struct launch_call *call, CUresult result)
{
    if (result != CUDA_SUCCESS)
        explain_failed_launch(result, call->function, &call->shape);
    return result;
}

static CUresult issue_as_given(const struct launch_call *call)
{
    return explain(call, launch_call_forward(call, call->function));
}

/* A CUkernel runs in its stream's context. NULL if the launch will fail, or is captured. */
static struct context *find_context(const struct launch *l)
{
    CUstream stream = l->call->stream;
    CUcontext handle =
        l->handle->context && !stream_is_default(stream) ? l->handle->context->handle : stream_context(stream);

    /* Without a context, a question of ours would add an error to the driver's log. */
    if (!handle || stream_is_capturing(stream))
        return NULL;
    return l->handle->context ? l->handle->context : context_for(handle);
}

/* The program's kernel as a CUfunction whose code is loaded, so that no lazy load is timed and both arms are alike. */
static bool load_original(struct launch *l)
{
    struct driver_scope scope = driver_enter(NULL);
    struct handle *function = handle_in_context(l->handle, l->context);

    if (function && !atomic_exchange(&function->code_loaded, true))
        DRIVER(cuFuncLoad)((CUfunction)function->value);
    driver_leave(&scope);
    if (function && l->arm)
        l->original = (CUfunction)function->value;
    return function;
}

static void prepare(struct launch *l)
{
    if (l->arm && !((l->second = second_module_for(l->arm->image, l->context)) &&
                    second_module_fits(l->second, l->arm->image, l->handle, l->call)))
        l->arm = NULL;

    struct measure *comparison = l->arm ? l->arm->comparison : NULL;
    if ((comparison || l->sample.profile.ticket.to_time) && !load_original(l)) {
        l->sample.profile.ticket.to_time = false;
        l->arm = comparison ? NULL : l->arm;
    }
}

/* Under A/B the constants are copied whichever arm runs, and before the first event. */
static void before(struct launch *l)
{
    if (l->arm && !second_module_copy_constants(l->second, l->arm->image, l->call->stream))
        l->arm = NULL;
    l->follows_copy = l->arm && l->second->constants.count;
    if (l->arm && l->arm->comparison) {
        l->sample.comparison = measure_draw(l->arm->comparison, &l->call->shape, l->context->device);
        if (launch_may_overlap(l->call))
            l->arm->comparison->overlaps = true;
        if (l->sample.comparison.ticket.side == ORIGINAL)
            l->arm = NULL;
    }
    if (sample_wants_time(&l->sample))
        l->timer = timer_start(l->context, l->call->stream);
}

/* If the driver rejects the replacement's launch, nothing has run, and the original does. */
static CUresult issue(struct launch *l)
{
    CUfunction function = l->arm ? l->second->function : l->original;
    const CUresult result =
        l->follows_copy ? launch_call_forward_in_order(l->call, function) : launch_call_forward(l->call, function);

    if (result == CUDA_SUCCESS || (function == l->call->function && !l->follows_copy))
        return explain(l->call, result);

    const CUresult as_given = issue_as_given(l->call);
    if (l->arm && as_given == CUDA_SUCCESS)
        second_module_give_up(l->second, l->arm->image, "the driver answered its launch with", result);
    measure_cancel(&l->sample.comparison);
    l->sample.profile.ticket.to_time = false;
    return as_given;
}

static void after(struct launch *l, CUresult result)
{
    if (l->timer)
        timer_stop(l->context, l->timer, l->call->stream,
                   result == CUDA_SUCCESS && sample_wants_time(&l->sample) ? &l->sample : NULL);
    if (result != CUDA_SUCCESS)
        measure_cancel(&l->sample.comparison);
}

/* Our functions and events belong to one context, so it has to be the current one. */
static CUresult launch_in_context(struct launch *l)
{
    const bool elsewhere =
        !l->handle->context && !stream_is_default(l->call->stream) && l->context->handle != driver_current_context();
    struct driver_scope scope = elsewhere ? driver_enter(l->context->handle) : (struct driver_scope){.entered = true};

    if (scope.entered) {
        prepare(l);
        before(l);
    } else {
        l->arm = NULL;
    }

    const CUresult result = issue(l);
    after(l, result);
    driver_leave(&scope);
    return result;
}

static CUresult launch_followed(const struct launch_call *call, struct handle *handle)
{
    struct arms *arms = arms_acquire(handle->kernel);
    struct launch l = {call, handle, .arm = arms ? &arms->items[0] : NULL, .original = call->function};

    if (process_if_started()->profile)
        l.sample.profile = measure_draw(measure_profile(handle->kernel), &call->shape, 0);
    if (l.arm || l.sample.profile.ticket.to_time)
        l.context = find_context(&l);

    const CUresult result = l.context ? launch_in_context(&l) : issue_as_given(call);
    if (result != CUDA_SUCCESS)
        measure_cancel(&l.sample.profile);
    arms_release(arms);
    return result;
}

static bool is_captured(const struct launch_call *call)
{
    return captures_are_open() && (!stream_is_default(call->stream) || driver_current_context()) &&
           stream_is_capturing(call->stream);
}

CUresult launch_kernel(const struct launch_call *call)
{
    struct handle *handle = launches_are_watched() && !launching ? kernel_handle(call->function) : NULL;

    if (!handle)
        return issue_as_given(call);

    const int saved = errno;
    const bool captured = is_captured(call);
    if (captured)
        graphs_note_kernel(handle->kernel);
    launching = true;

    /* Applications find their graph nodes by function, so a captured launch must stay theirs. */
    const CUresult result = captured ? issue_as_given(call) : launch_followed(call, handle);
    launching = false;
    errno = saved;
    return result;
}

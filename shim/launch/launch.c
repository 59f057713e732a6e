#include "launch/launch.h"

#include "driver/driver.h"
#include "host/guest.h"
#include "host/process.h"
#include "record/passes.h"
#include "record/recording.h"
#include "registry/adopt.h"
#include "registry/captures.h"
#include "registry/contexts.h"
#include "registry/explain.h"
#include "swap/arms.h"
#include "swap/fitness.h"
#include "swap/second_module.h"
#include "timing/timers.h"
#include "timing/traffic.h"
#include "timing/turns.h"

#include <errno.h>

/* Another preload can lead a call through our wrappers a second time. */
static _Thread_local bool launching __attribute__((tls_model("initial-exec")));

struct launch {
    const struct launch_call *call;
    struct handle *handle;
    struct context *context;
    const struct arm *arm; /* whose turn it is, or NULL */
    struct turn turn;
    struct second_module *second; /* the arm's, if it can take this launch */
    struct launch_shape shape;    /* for that */
    CUfunction original;
    struct sample sample;
    struct timer *timer;
    struct passage passage;
    struct due due;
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

/* A CUkernel runs in its stream's context. NULL if the launch will fail. */
static struct context *find_context(const struct launch *l)
{
    if (!l->handle->context)
        return context_for(stream_context(l->call->stream));
    /* Without a current one, a question of ours would add an error to the driver's log. */
    return !stream_is_default(l->call->stream) || driver_current_context() ? l->handle->context : NULL;
}

/* True if there is more to do than to forward it. */
static bool choose(struct launch *l, const struct arms *arms)
{
    const struct process *process = process_if_started();
    struct kernel *kernel = l->handle->kernel;
    const bool takes_turns = process->ab && kernel->module->original.bytes.data;

    if (process->profile)
        l->sample.profile = measure_draw(measure_profile(kernel), &l->call->shape);
    if (process->records)
        l->due = sampler_count(kernel, &l->call->shape, 1);
    if (!(arms || takes_turns || l->sample.profile.ticket.to_time || l->due.series) || !(l->context = find_context(l)))
        return false;
    l->turn.side = REPLACEMENT;
    if ((!takes_turns || turns_take(turns_of_kernel(kernel), &l->call->shape, l->context->device, &l->turn)) && arms) {
        const struct lot lot = arms_choose(arms, l->turn.coin);

        l->arm = lot.arm && passes_admit(lot.arm, &l->call->shape) ? lot.arm : NULL;
        if (lot.passed)
            measure_pass(lot.passed->comparison, &l->turn);
    }
    return (l->arm || l->sample.profile.ticket.to_time || l->due.series) && !stream_is_capturing(l->call->stream);
}

/* The program's kernel as a CUfunction whose code is loaded, so that no lazy load is timed and both arms are alike. */
static CUfunction load_original(const struct launch *l)
{
    struct driver_scope scope = driver_enter(NULL);
    struct handle *function = handle_in_context(l->handle, l->context);

    if (function && !atomic_exchange(&function->code_loaded, true))
        DRIVER(cuFuncLoad)((CUfunction)function->value);
    driver_leave(&scope);
    return function ? (CUfunction)function->value : NULL;
}

static void prepare(struct launch *l)
{
    const bool compares = l->arm && l->arm->comparison;

    if (l->arm && (l->second = second_module_for(l->arm->image, l->context))) {
        const struct launch_needs needs = launch_call_needs(l->call);

        if (!second_module_fits(l->second, l->arm->image, l->handle, &needs, &l->shape))
            l->second = NULL;
    }
    if (!compares && !l->sample.profile.ticket.to_time)
        return;

    CUfunction loaded = load_original(l);
    l->sample.profile.ticket.to_time &= loaded != NULL;
    if (compares && loaded)
        l->original = loaded;
    else if (compares)
        l->second = NULL;
}

/* Under A/B the constants are copied whichever arm runs, and before the first event. */
static void before(struct launch *l)
{
    if (l->second && !second_module_copy_constants(l->second, l->arm->image, l->call->stream))
        l->second = NULL;
    if (l->arm && l->arm->comparison) {
        l->turn.key.apart = !l->second;
        l->sample.comparison = measure_compare(l->arm->comparison, &l->turn);
        if (launch_may_overlap(l->call))
            l->arm->comparison->overlaps = true;
    }
    if (sample_wants_time(&l->sample))
        l->timer = timer_start(l->context, l->call->stream);
}

/* If the driver rejects the replacement's launch, nothing has run, and the original does. */
static CUresult issue(struct launch *l)
{
    const bool replaced = l->second && l->turn.side == REPLACEMENT,
               follows_copy = l->second && l->second->constants.count;

    if (!l->second && l->original == l->call->function)
        return issue_as_given(l->call);

    const CUresult result = launch_call_forward_as(l->call, replaced ? l->second->function : l->original,
                                                   replaced ? &l->shape : &l->call->shape, follows_copy);
    if (result == CUDA_SUCCESS || (!replaced && !follows_copy && l->original == l->call->function))
        return explain(l->call, result);

    const CUresult as_given = issue_as_given(l->call);
    if (replaced && as_given == CUDA_SUCCESS)
        second_module_give_up(l->second, l->arm->image, "the driver answered its launch with", result);
    l->sample.profile.ticket.to_time = l->sample.comparison.ticket.to_time = false;
    return as_given;
}

static void after(struct launch *l, CUresult result)
{
    if (l->timer)
        timer_stop(l->context, l->timer, l->call->stream, l->passage,
                   result == CUDA_SUCCESS && sample_wants_time(&l->sample) ? &l->sample : NULL);
}

/* The original runs as the program launched it, and is not timed. */
static CUresult launch_recorded(struct launch *l)
{
    const struct launch_call *call = l->call;
    const struct host_state host = host_state_save();
    struct driver_scope scope = driver_enter(NULL);
    struct recording *recording =
        recording_begin(&(struct recorded_launch){l->handle, l->context, call->stream, launch_call_needs(call),
                                                  call->parameters, call->extra, false},
                        &l->due);
    const CUresult result = issue_as_given(call);

    if (recording)
        recording_end(recording, result);
    driver_leave(&scope);
    host_state_restore(host);
    return result;
}

static CUresult launch_entered(struct launch *l)
{
    if (l->due.series && recorder_accepts(l->handle->kernel, &l->due))
        return launch_recorded(l);
    prepare(l);
    before(l);

    const CUresult result = issue(l);
    after(l, result);
    return result;
}

/* Our functions and events belong to one context, so it has to be the current one. */
static CUresult launch_in_context(struct launch *l)
{
    const bool elsewhere =
        !l->handle->context && !stream_is_default(l->call->stream) && l->context->handle != driver_current_context();
    struct driver_scope scope = elsewhere ? driver_enter(l->context->handle) : (struct driver_scope){.entered = true};
    const CUresult result = scope.entered ? launch_entered(l) : issue_as_given(l->call);

    driver_leave(&scope);
    return result;
}

static CUresult launch_followed(const struct launch_call *call, struct handle *handle)
{
    struct arms *arms = arms_acquire(handle->kernel);
    struct launch l = {call, handle, .original = call->function, .passage = traffic_enter(call->stream)};
    const CUresult result = choose(&l, arms) ? launch_in_context(&l) : issue_as_given(call);

    traffic_leave(l.passage);
    if (result != CUDA_SUCCESS) {
        measure_cancel(&l.sample.profile);
        measure_cancel(&l.sample.comparison);
    }
    arms_release(arms);
    return result;
}

CUresult launch_kernel(const struct launch_call *call)
{
    struct handle *handle = launches_are_watched() && !launching ? kernel_handle(call->function) : NULL;

    /* Applications find their graph nodes by function, so a captured launch must stay theirs. */
    if (!handle || capture_takes(call->stream))
        return issue_as_given(call);

    const int saved = errno;
    launching = true;

    const CUresult result = launch_followed(call, handle);
    launching = false;
    errno = saved;
    return result;
}

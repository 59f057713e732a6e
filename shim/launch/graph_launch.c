#include "launch/graph_launch.h"

#include "driver/driver.h"
#include "driver/signatures.h"
#include "graphs/counts.h"
#include "graphs/serve.h"
#include "host/guest.h"
#include "host/process.h"
#include "launch/graph_recording.h"
#include "registry/captures.h"
#include "timing/draw.h"
#include "timing/timers.h"

#include <stdlib.h>

/* Another preload can lead a call through our wrappers a second time. */
static _Thread_local bool launching __attribute__((tls_model("initial-exec")));

struct graph_launch {
    const struct graph_launch_call *call;
    struct executable *executable;
    struct service service;
    struct passage passage;
    struct timer **timers; /* by group of nodes; NULL if this launch goes untimed */
    struct timer *whole;
    const struct due_nodes *due; /* NULL unless some are to be recorded */
};

static CUresult forward(const struct graph_launch_call *call, CUgraphExec executable)
{
    return CALL_AS(GRAPH_LAUNCH, call->next)(executable, call->given_stream);
}

/*
 * The driver orders the launches of one executable, whatever their streams. For twins we have to. An upload waits for
 * the executable's earlier launches, so the program's own need no event after them.
 */
static CUresult issue(struct graph_launch *l, CUgraphExec twin)
{
    struct executable *executable = l->executable;
    CUstream stream = l->call->stream;
    const uint64_t place = draw_bits(stream_identity(stream), streams_destroyed) | 1;
    CUresult result = CUDA_SUCCESS;

    if (executable->last_stream && executable->last_stream != place && (twin || executable->last_was_twin))
        result = executable->last_was_twin ? DRIVER(cuStreamWaitEvent)(stream, executable->twin_ended, 0)
                                           : DRIVER(cuGraphUpload)(executable->handle, stream);
    if (twin && result != CUDA_SUCCESS)
        return result;
    if (twin && l->timers && l->service.compared && !l->service.recipe.times_all)
        l->whole = timer_start(executable->context, stream);
    if ((result = forward(l->call, twin ? twin : executable->handle)) != CUDA_SUCCESS)
        return result;
    executable->last_stream = place;
    executable->last_was_twin = twin && DRIVER(cuEventRecord)(executable->twin_ended, stream) == CUDA_SUCCESS;
    return result;
}

static void give_timers_back(struct graph_launch *l)
{
    for (size_t i = 0; l->timers && i < l->executable->groups.count; i++)
        if (l->timers[i])
            timer_submit(l->executable->context, l->timers[i], NULL, NULL);
    free(l->timers);
    l->timers = NULL;
}

static bool set_events(const struct twin *twin, const struct timed_node *node, CUevent start, CUevent end)
{
    return DRIVER(cuGraphExecEventRecordNodeSetEvent)(twin->handle, node->start, start) == CUDA_SUCCESS &&
           DRIVER(cuGraphExecEventRecordNodeSetEvent)(twin->handle, node->end, end) == CUDA_SUCCESS;
}

/* Each launch gets its own, since earlier ones may not have been read yet. False if the twin must not be launched. */
static bool give_events(struct graph_launch *l, const struct twin *twin)
{
    struct executable *executable = l->executable;
    const struct timed_node *nodes = twin->draft.timed.items;
    const size_t count = twin->draft.timed.count;
    bool ok = true;

    l->timers = count ? calloc(executable->groups.count, sizeof(struct timer *)) : NULL;
    for (size_t i = 0; l->timers && i < count; i++) {
        struct timer *timer = timer_take(executable->context),
                     **first = &l->timers[executable->nodes[nodes[i].position].group->position];

        if (timer) {
            timer->more = *first;
            *first = timer;
        }
        if (!timer || !set_events(twin, &nodes[i], timer->start, timer->end))
            give_timers_back(l);
    }
    for (size_t i = 0; ok && !l->timers && i < count; i++)
        ok = set_events(twin, &nodes[i], executable->spare_event, executable->spare_event);
    return ok;
}

static struct sample sample_group(const struct graph_launch *l, const struct node_group *group, bool as_planned)
{
    const struct service *service = &l->service;
    struct sample sample = {0};
    struct turn turn = service->turn;

    turn.key = (struct group_key){group->shape,  0, l->executable->context->device, group->nodes, service->rivals,
                                  .apart = false};
    if (service->passed && service->passed->image->kernel == group->kernel)
        measure_pass(service->passed->comparison, &turn);
    if (service->compared && service->compared->image->kernel == group->kernel) {
        turn.key.apart = !as_planned || !service->recipe.times_choices;
        sample.comparison = measure_compare(service->compared->comparison, &turn);
        /* The profile's events around the other kernels would set this launch apart from its partner. */
        sample.comparison.ticket.to_time &= !service->recipe.times_all;
    }
    if (l->timers && service->recipe.times_all)
        sample.profile = measure_sample(group->kernel->profile, &group->shape, group->nodes, service->stands_for);
    return sample;
}

static void after(struct graph_launch *l, CUresult result, bool as_planned)
{
    struct context *context = l->executable->context;
    CUstream stream = l->call->stream;

    if (l->whole) {
        const struct sample sample = {
            .comparison = as_planned ? measure_compare_graph(l->service.compared->comparison, &l->service.turn)
                                     : (struct draw){0}};

        timer_stop(context, l->whole, stream, l->passage, sample.comparison.measure ? &sample : NULL);
    }
    if (!as_planned)
        give_timers_back(l);
    for (size_t i = 0; result == CUDA_SUCCESS && (l->timers || l->service.rivals) && i < l->executable->groups.count;
         i++) {
        const struct sample sample = sample_group(l, l->executable->groups.items[i], as_planned);

        if (l->timers && l->timers[i])
            timer_submit(context, l->timers[i], stream, sample_wants_time(&sample) ? &sample : NULL);
    }
    free(l->timers);
}

/* If the driver rejects the twin's launch, nothing has run, and the program's own does. */
static CUresult launch_served(struct graph_launch *l)
{
    const struct twin *twin = l->service.twin;
    const CUresult of_twin = twin && give_events(l, twin) ? issue(l, twin->handle) : CUDA_ERROR_NOT_SUPPORTED;
    const CUresult result = of_twin == CUDA_SUCCESS ? of_twin : issue(l, NULL);

    if (result == CUDA_SUCCESS && of_twin != CUDA_SUCCESS && twin)
        service_give_up(l->executable, "the driver refused the launch of its twin");
    after(l, result, of_twin == CUDA_SUCCESS);
    return result;
}

static CUresult issue_part(void *launch, CUgraphExec part)
{
    return issue(launch, part);
}

/* It is neither compared nor timed. Replacements that run for good run here too. */
static bool launch_recorded(struct graph_launch *l, CUresult *result)
{
    struct recipe recipe = {0};

    if (l->service.twin && !process_if_started()->ab)
        recipe.choices = l->service.recipe.choices;
    return graph_launch_recorded(
        &(struct graph_recording){l->executable, &recipe, l->due, l->call->stream, issue_part, l}, result);
}

static CUresult launch_with_care(struct graph_launch *l, bool serves)
{
    const struct host_state host = host_state_save();
    struct driver_scope scope = driver_enter(l->executable->context->handle);
    CUresult result;

    /* A default stream is that of the context which was current. */
    if (!scope.entered || (scope.pushed && stream_is_default(l->call->stream))) {
        driver_leave(&scope);
        if ((result = launch_served(l)) == CUDA_SUCCESS)
            service_give_up(l->executable, "it is launched on a stream of another context");
    } else {
        const bool runs = !stream_is_capturing(l->call->stream);

        if (runs && serves)
            service_prepare(l->executable, &l->service, l->call->stream);
        if (!(runs && l->due && launch_recorded(l, &result)))
            result = launch_served(l);
        arena_release(&l->service.arena);
        driver_leave(&scope);
    }
    host_state_restore(host);
    return result;
}

static CUresult launch_claimed(struct graph_launch *l)
{
    const bool serves = service_is_needed(l->executable, &l->service);
    struct due_nodes due;

    due.count = 0;
    if (process_if_started()->records && l->executable->context)
        graph_find_due(l->executable, &due);
    l->due = due.count ? &due : NULL;

    const CUresult result = l->executable->context && (serves || l->due) ? launch_with_care(l, serves) : issue(l, NULL);
    l->due = NULL;
    return result;
}

CUresult launch_graph(const struct graph_launch_call *call)
{
    struct executable *executable =
        launching || capture_takes(call->stream) ? NULL : executable_claim(call->executable);

    if (!executable)
        return forward(call, call->executable);

    const struct process *process = process_if_started();
    const bool times = process->ab || process->profile;
    struct graph_launch l = {call, executable, .passage = times ? traffic_enter(call->stream) : (struct passage){0}};
    launching = true;

    const CUresult result = launch_claimed(&l);
    launching = false;
    if (times)
        traffic_leave(l.passage);
    if (process->profile && result == CUDA_SUCCESS)
        executable_note_launch(executable);
    executable_release(executable);
    return result;
}

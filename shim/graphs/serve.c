#include "graphs/serve.h"

#include "driver/driver.h"
#include "driver/stream.h"
#include "graphs/in_place.h"
#include "host/process.h"
#include "record/passes.h"
#include "report/events.h"
#include "report/log.h"
#include "swap/second_module.h"
#include "timing/draw.h"
#include "timing/turns.h"

/* The events around one kernel cost the host more than a whole plain launch, so larger graphs are timed more rarely. */
#define LAUNCHES_PER_TIMED_NODE 64u

struct serving_launch {
    struct executable *executable;
    struct service *service;
    CUstream stream;
};

static void review_arms(struct executable *executable)
{
    const uint64_t generation = arms_generation;

    if (executable->next_try && clock_ns(CLOCK_MONOTONIC) >= executable->next_try) {
        executable->settled = false;
        executable->next_try = 0;
    }
    if (executable->seen_generation == generation && executable->seen_version == executable->version)
        return;
    if (executable->seen_generation != generation)
        twins_drop_replaced(executable);
    executable->seen_generation = generation;
    executable->seen_version = executable->version;
    executable->settled = false;
    executable->has_arms = false;
    for (size_t i = 0; i < executable->kernels.count; i++)
        executable->has_arms |= executable->kernels.items[i]->arms != NULL;
}

bool service_is_needed(struct executable *executable, struct service *service)
{
    const struct process *process = process_if_started();

    review_arms(executable);
    if (executable->context && !executable->mirror && !executable->settled) {
        say_once(LOG_WARN, "a CUDA graph is not swapped, counted or timed, because %s",
                 executable->obstacle[0] ? executable->obstacle : "the module of one of its kernels was unloaded");
        executable->settled = true;
    }
    if (!executable->context || !executable->mirror)
        return false;
    if (process->ab || process->profile) {
        if (!turns_take(executable->turns, &executable->shapes, executable->context->device, &service->turn))
            return false;

        const uint64_t one_in =
            min64(service->turn.ordinal + 1, LAUNCHES_PER_TIMED_NODE * (executable->node_count + 1));
        if (process->profile && draw_bits(service->turn.coin, service->turn.ordinal) % one_in == 0)
            service->stands_for = (float)one_in;
    }
    if (executable->settled)
        return process->ab && executable->has_arms; /* its launches are still counted */
    return executable->has_arms || service->stands_for > 0 || executable->serving != SERVED_BY_TWINS;
}

static void release_arms(void *arms)
{
    arms_release(*(struct arms **)arms);
}

static bool has_passed(const struct executable *executable, const struct arm *arm)
{
    for (size_t i = 0; i < executable->groups.count; i++)
        if (executable->groups.items[i]->kernel == arm->image->kernel &&
            !passes_admit(arm, &executable->groups.items[i]->shape))
            return false;
    return true;
}

static struct lot draw_arm(const struct serving_launch *l, const struct kernel *kernel)
{
    struct service *service = l->service;
    struct arms **arms = kernel->arms ? arena_defer(&service->arena, release_arms, sizeof(struct arms *)) : NULL;
    const struct lot lot =
        arms && (*arms = arms_acquire(kernel)) ? arms_choose(*arms, service->turn.coin) : (struct lot){0};

    return !lot.arm || has_passed(l->executable, lot.arm) ? lot : (struct lot){0};
}

static void add_choice(const struct serving_launch *l, const struct arm *arm, bool runs)
{
    struct second_module *second = second_module_for(arm->image, l->executable->context);

    if (second && second->state == SECOND_READY)
        LIST_PUSH(&l->service->arena, l->service->recipe.choices, (struct choice){arm->image, second, runs});
}

/* Under A/B one kernel is compared in each pair of launches, so that the graph's gain is that kernel's. */
static void choose(const struct serving_launch *l)
{
    struct service *service = l->service;
    const struct executable *executable = l->executable;
    const bool can_serve = executable->serving != NOT_SERVED && !executable->settled;
    uint64_t highest = 0;

    service->recipe = (struct recipe){.times_all = service->stands_for > 0};
    service->compared = service->passed = NULL;
    service->rivals = 0;
    for (size_t i = 0; executable->has_arms && i < executable->kernels.count; i++) {
        const struct lot drawn = draw_arm(l, executable->kernels.items[i]);
        const struct arm *arm = drawn.arm;

        if (arm && !arm->comparison && can_serve)
            add_choice(l, arm, true);
        if (!(arm && arm->comparison) && !drawn.passed)
            continue;

        const uint64_t lot = draw_bits(~service->turn.coin, i);
        service->rivals++;
        if (lot >= highest) {
            highest = lot;
            service->compared = arm;
            service->passed = drawn.passed;
        }
    }
    if (service->compared && can_serve)
        add_choice(l, service->compared, service->turn.side == REPLACEMENT);
    service->recipe.times_choices = service->compared && service->recipe.choices.count;
}

static bool attempt(struct arena *arena, void *context, struct error *err)
{
    const struct serving_launch *l = context;
    struct executable *executable = l->executable;
    struct service *service = l->service;

    (void)arena;
    choose(l);
    if (executable->settled)
        return true;
    if (executable->serving == SERVED_IN_PLACE && !set_in_place(executable, &service->recipe, err))
        return false;
    if (executable->serving != SERVED_BY_TWINS)
        return refuse(err, "%s", executable->obstacle);
    if (!service->recipe.choices.count && !service->recipe.times_all)
        return true;
    if (stream_context(l->stream) != executable->context->handle)
        return refuse(err, "it is launched on a stream of another context");
    return (service->twin = twin_for(executable, &service->recipe, l->stream, err));
}

static void tell_not_swapped(const struct kernel *kernel, const struct outcome *subject, const char *runs,
                             const char *reason)
{
    struct outcome refusal = *subject;
    struct error line;

    error_set(&line, ERROR_REFUSED, "%s in a CUDA graph, because %s%s", runs, reason,
              own_shape_is_given(&subject->shape) ? "" : "; a run without `ab` applies the file at load");
    refusal.kind = OUTCOME_REFUSED;
    refusal.reason = line.text;
    say_up_to(1, subject->file_hash, LOG_WARN, "%s: %s: %s", subject->file, kernel->name, line.text);
    event_outcome("refusal", &refusal);
}

/* The first node of that kernel that does not run `wanted`, or NULL. */
static const struct graph_node *find_astray(const struct executable *executable, const struct kernel *kernel,
                                            const struct second_image *wanted)
{
    for (const struct graph_node *node = executable->nodes; node < executable->nodes + executable->node_count; node++)
        if (node->handle && node->handle->kernel == kernel && node->applied != wanted)
            return node;
    return NULL;
}

static void tell_of_kernel(const struct executable *executable, const struct kernel *kernel, const char *reason)
{
    struct arms *arms = arms_acquire(kernel);
    const struct graph_node *astray = find_astray(executable, kernel, arms ? arms->items[0].image : NULL);

    if (astray && astray->applied)
        tell_not_swapped(kernel, &astray->applied->subject, "an earlier version goes on running", reason);
    for (size_t i = 0; arms && astray && !astray->applied && i < arms->count; i++) {
        tell_not_swapped(kernel, &arms->items[i].image->subject, "the program's own code runs", reason);
        if (arms->items[i].comparison)
            arms->items[i].comparison->in_graph = true;
    }
    arms_release(arms);
    if (kernel->profile)
        kernel->profile->in_graph = true;
}

static void tell_trouble(const struct executable *executable, const char *reason)
{
    const struct process *process = process_if_started();

    for (size_t i = 0; i < executable->kernels.count; i++)
        tell_of_kernel(executable, executable->kernels.items[i], reason);
    if (process->profile)
        say_once(LOG_WARN, "profile: the kernels of a CUDA graph are counted but not timed, because %s%s", reason,
                 executable->source_outline.has_conditionals
                     ? "; those in the bodies of conditionals are not counted either"
                     : "");
    if (executable->hides_nodes && (process->live || launches_are_redirected))
        say_once(LOG_WARN, "the program's own code runs in the conditional nodes of a CUDA graph, which this driver "
                           "does not show; a run without `ab` applies files at load");
}

void service_give_up(struct executable *executable, const char *reason)
{
    if (!executable->settled)
        tell_trouble(executable, reason);
    executable->settled = true;
}

/* A passing failure mostly means that one replacement was given up, so the next attempt does without it. */
void service_prepare(struct executable *executable, struct service *service, CUstream stream)
{
    struct serving_launch l = {executable, service, stream};
    struct error err;

    for (size_t tries = 0; !arena_run(&service->arena, attempt, &l, &err); tries++) {
        if (err.passing && tries < service->recipe.choices.count + 1)
            continue;
        service_give_up(executable, err.text);
        if (err.passing || err.code == ERROR_MEMORY)
            executable->next_try = clock_ns(CLOCK_MONOTONIC) + PAUSE_BEFORE_RETRY_NS;
        return;
    }
}

void serve_in_place(struct executable *executable)
{
    struct service service = {0};

    review_arms(executable);
    if (!executable->has_arms)
        return;

    struct driver_scope scope = driver_enter(executable->context->handle);
    service_prepare(executable, &service, NULL);
    arena_release(&service.arena);
    driver_leave(&scope);
}

#include "timing/timers.h"

#include "driver/driver.h"
#include "driver/stream.h"
#include "host/lock.h"
#include "registry/contexts.h"
#include "report/log.h"

#include <stdlib.h>
#include <utlist.h>

#define MOST_TIMERS 16384u /* in flight, in one context */
#define STARTS_BETWEEN_COLLECTIONS 128u
#define MOST_BUSY_STREAMS 32u

struct timers {
    struct timer *idle, *running; /* the second, oldest first */
    unsigned count, starts;
};

static void tell_failure(CUresult result)
{
    if (result != CUDA_ERROR_DEINITIALIZED)
        say_once(LOG_WARN, "some launches are not timed: the driver answered an event call with %s",
                 driver_error_name(result));
}

static struct timer *find_idle(struct context *context, bool *collection_is_due)
{
    struct timer *timer = NULL;

    lock_take(LOCK_TIMING);
    struct timers *timers = context->timers = context->timers ? context->timers : calloc(1, sizeof *timers);
    if (timers && (timer = timers->idle))
        timers->idle = timer->next;
    else if (timers && timers->count < MOST_TIMERS && (timer = calloc(1, sizeof *timer)))
        timers->count++;
    *collection_is_due = timers && ++timers->starts % STARTS_BETWEEN_COLLECTIONS == 0;

    const bool at_limit = timers && timers->count == MOST_TIMERS;
    lock_drop(LOCK_TIMING);
    if (!timer)
        say_once(LOG_WARN, "some launches are not timed: %s",
                 at_limit ? "16,384 are in flight in one context, which is the limit" : "out of memory");
    return timer;
}

/* `us` is 0 if it is not known. */
static void put_back(struct context *context, struct timer *timer, float us)
{
    const struct draw *draws[] = {&timer->sample.profile, &timer->sample.comparison};

    lock_take(LOCK_TIMING);
    for (size_t i = 0; us > 0 && i < COUNT_OF(draws); i++)
        if (draws[i]->ticket.to_time)
            measure_add_time(draws[i], us);
    if (timer->sample.comparison.measure)
        timer->sample.comparison.measure->references--;
    timer->sample = (struct sample){0};
    for (struct timer *more; timer; timer = more) {
        more = timer->more;
        timer->more = NULL;
        LL_PREPEND(context->timers->idle, timer);
    }
    lock_drop(LOCK_TIMING);
}

static CUresult make_events(struct timer *timer)
{
    struct driver_scope scope = driver_enter(NULL);
    CUevent *events[] = {&timer->start, &timer->end};
    CUresult result = CUDA_SUCCESS;

    for (size_t i = 0; result == CUDA_SUCCESS && i < COUNT_OF(events); i++)
        if (!*events[i] && (result = DRIVER(cuEventCreate)(events[i], CU_EVENT_DEFAULT)) != CUDA_SUCCESS)
            *events[i] = NULL;
    driver_leave(&scope);
    return result;
}

static struct timer *unless_failed(struct context *context, struct timer *timer, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return timer;
    tell_failure(result);
    put_back(context, timer, 0);
    return NULL;
}

struct timer *timer_take(struct context *context)
{
    bool collection_is_due;
    struct timer *timer = find_idle(context, &collection_is_due);

    if (collection_is_due)
        timers_collect(context);
    return timer && !timer->end ? unless_failed(context, timer, make_events(timer)) : timer;
}

struct timer *timer_start(struct context *context, CUstream stream)
{
    struct timer *timer = timer_take(context);

    return timer ? unless_failed(context, timer, DRIVER(cuEventRecord)(timer->start, stream)) : NULL;
}

void timer_stop(struct context *context, struct timer *timer, CUstream stream, struct passage passage,
                const struct sample *sample)
{
    if (!sample || unless_failed(context, timer, DRIVER(cuEventRecord)(timer->end, stream)))
        timer_submit(context, timer, stream, traffic_was_alone(passage) ? sample : NULL);
}

void timer_submit(struct context *context, struct timer *timer, CUstream stream, const struct sample *sample)
{
    if (!sample) {
        put_back(context, timer, 0);
        return;
    }
    timer->sample = *sample;
    timer->stream = stream_identity(stream);
    lock_take(LOCK_TIMING);
    if (sample->comparison.measure)
        sample->comparison.measure->references++;
    DL_APPEND(context->timers->running, timer);
    lock_drop(LOCK_TIMING);
}

/* The streams on which a timer was found still running, so that those behind it need not be asked. */
struct busy_streams {
    uintptr_t items[MOST_BUSY_STREAMS];
    size_t count;
};

static bool has_finished(const struct timer *timer, struct busy_streams *busy, float *us)
{
    CUresult result = CUDA_SUCCESS;
    double sum = 0;

    for (size_t i = 0; i < busy->count; i++)
        if (busy->items[i] == timer->stream)
            return false;
    for (const struct timer *part = timer; part && result == CUDA_SUCCESS; part = part->more) {
        float milliseconds = 0;

        if ((result = DRIVER(cuEventQuery)(part->end)) == CUDA_SUCCESS)
            result = DRIVER(cuEventElapsedTime)(&milliseconds, part->start, part->end);
        sum += milliseconds;
    }
    if (result == CUDA_ERROR_NOT_READY) {
        if (busy->count < MOST_BUSY_STREAMS)
            busy->items[busy->count++] = timer->stream;
        return false;
    }
    if (result != CUDA_SUCCESS)
        tell_failure(result);
    *us = result == CUDA_SUCCESS ? (float)(sum * 1000) : 0;
    return true;
}

void timers_collect(struct context *context)
{
    struct timer *running = NULL, *left = NULL;
    struct busy_streams busy = {.count = 0};
    float us;

    lock_take(LOCK_TIMING);
    if (context->timers) {
        running = context->timers->running;
        context->timers->running = NULL;
    }
    lock_drop(LOCK_TIMING);
    if (!running)
        return;

    struct driver_scope scope = driver_enter(context->handle);
    for (struct timer *timer = running, *next; timer; timer = next) {
        next = timer->next;
        if (scope.entered && has_finished(timer, &busy, &us))
            put_back(context, timer, us);
        else
            DL_APPEND(left, timer);
    }
    driver_leave(&scope);
    lock_take(LOCK_TIMING);
    DL_CONCAT(left, context->timers->running);
    context->timers->running = left;
    lock_drop(LOCK_TIMING);
}

static void collect_in(struct context *context, void *unused)
{
    (void)unused;
    timers_collect(context);
}

void timers_collect_everywhere(void)
{
    contexts_visit(collect_in, NULL);
}

void timers_free(struct context *context)
{
    struct timers *timers = context->timers;

    if (!timers)
        return;
    for (struct timer *timer = timers->running, *next; timer; timer = next) {
        next = timer->next;
        put_back(context, timer, 0);
    }
    for (struct timer *timer = timers->idle, *next; timer; timer = next) {
        next = timer->next;
        free(timer);
    }
    free(timers);
    context->timers = NULL;
}

#include "timing/timers.h"

#include "driver/driver.h"
#include "graphs/graphs.h"
#include "report/log.h"

#include <sched.h>
#include <stdlib.h>

#define TIMERS 4096u /* in flight, in one context */
#define WORD_BITS 64u
#define COLLECTED_PER_LAUNCH 2u

struct timer {
    struct pool *pool;
    CUevent start, end; /* made at first use */
    struct sample sample;
};

struct pool {
    CUcontext _Atomic context; /* NULL once it is destroyed; the pool is then used again */
    /* The lowest free timer is taken, so that there are only as many events as launches in flight. */
    _Atomic uint64_t taken[TIMERS / WORD_BITS];
    struct timer timers[TIMERS];
    /* Stopped timers, oldest first. There is a cell for each, so it cannot overflow. */
    struct timer *_Atomic queue[TIMERS];
    _Atomic uint64_t queued;
    uint64_t collected;
    struct pool *next;
};

static struct pool *_Atomic pools;

/* Whoever sets this may collect. A launch that finds it set goes on without. */
static atomic_flag collecting = ATOMIC_FLAG_INIT;

/* While a context is destroyed, the runtime's callbacks can come back into our hooks on the same thread. */
static _Thread_local unsigned pauses __attribute__((tls_model("initial-exec")));

__attribute__((noinline)) static struct pool *add_pool(CUcontext context)
{
    const struct host_state host = host_state_save();
    struct pool *pool, *unused = NULL;

    shim_lock();
    const bool first = !pools;
    for (pool = pools; pool && pool->context != context; pool = pool->next)
        unused = pool->context ? unused : pool;
    if (!pool && (pool = unused ? unused : calloc(1, sizeof *pool))) {
        pool->context = context;
        if (!unused) {
            pool->next = pools;
            pools = pool;
        }
    }
    shim_unlock();
    /* Registered after the driver's own handler, so it runs before the driver shuts down. */
    if (first)
        atexit(timers_collect_all);
    if (!pool)
        say_once(LOG_WARN, "some launches are not timed: out of memory");
    host_state_restore(host);
    return pool;
}

static struct timer *take_timer(struct pool *pool)
{
    for (size_t word = 0; word < TIMERS / WORD_BITS; word++)
        for (uint64_t taken = pool->taken[word]; taken != UINT64_MAX;) {
            const unsigned bit = (unsigned)__builtin_ctzll(~taken);

            if (atomic_compare_exchange_weak(&pool->taken[word], &taken, taken | UINT64_C(1) << bit))
                return &pool->timers[word * WORD_BITS + bit];
        }
    return NULL;
}

static void free_timer(struct pool *pool, const struct timer *timer)
{
    const size_t index = (size_t)(timer - pool->timers);

    pool->taken[index / WORD_BITS] &= ~(UINT64_C(1) << index % WORD_BITS);
}

__attribute__((noinline)) static void tell_failure(CUresult result)
{
    say_once(LOG_WARN, "some launches are not timed: the driver answered an event call with %s",
             driver_error_name(result));
}

__attribute__((noinline)) static CUresult make_events(struct pool *pool, struct timer *timer)
{
    struct driver_scope scope = driver_enter(pool->context);
    CUevent *events[] = {&timer->start, &timer->end};
    CUresult result = CUDA_SUCCESS;

    for (size_t i = 0; result == CUDA_SUCCESS && i < COUNT_OF(events); i++)
        if (!*events[i] && (result = DRIVER(cuEventCreate)(events[i], CU_EVENT_DEFAULT)) != CUDA_SUCCESS)
            *events[i] = NULL;
    timer->pool = pool;
    driver_leave(&scope);
    return result;
}

static void collect(struct pool *pool, uint64_t most)
{
    for (struct timer *timer; most-- && (timer = pool->queue[pool->collected % TIMERS]);) {
        CUresult result = DRIVER(cuEventQuery)(timer->end);
        float milliseconds = 0;

        if (result == CUDA_ERROR_NOT_READY)
            return;
        if (result == CUDA_SUCCESS &&
            (result = DRIVER(cuEventElapsedTime)(&milliseconds, timer->start, timer->end)) == CUDA_SUCCESS)
            measures_add(&timer->sample, milliseconds * 1000);
        else if (result != CUDA_ERROR_DEINITIALIZED)
            tell_failure(result);
        atomic_store_explicit(&pool->queue[pool->collected++ % TIMERS], NULL, memory_order_relaxed);
        free_timer(pool, timer);
    }
}

/* From a launch, whose context is current. The relaxed mode covers a capture that begins meanwhile. */
static void collect_some(struct pool *pool)
{
    if (graphs_capturing() || atomic_flag_test_and_set_explicit(&collecting, memory_order_acquire))
        return;

    struct driver_scope scope = driver_enter(NULL);
    collect(pool, COLLECTED_PER_LAUNCH);
    driver_leave(&scope);
    atomic_flag_clear_explicit(&collecting, memory_order_release);
}

struct timer *timer_start(CUcontext context, CUstream stream)
{
    struct pool *pool = atomic_load_explicit(&pools, memory_order_acquire);

    while (pool && pool->context != context)
        pool = pool->next;
    if (!pool && !(pool = add_pool(context)))
        return NULL;

    struct timer *timer = take_timer(pool);
    if (!timer) {
        collect_some(pool);
        return NULL;
    }

    CUresult result = timer->end ? CUDA_SUCCESS : make_events(pool, timer);
    if (result == CUDA_SUCCESS && (result = DRIVER(cuEventRecord)(timer->start, stream)) == CUDA_SUCCESS)
        return timer;
    tell_failure(result);
    free_timer(pool, timer);
    return NULL;
}

void timer_stop(struct timer *timer, CUstream stream, const struct sample *sample)
{
    struct pool *pool = timer->pool;
    const CUresult result = sample ? DRIVER(cuEventRecord)(timer->end, stream) : CUDA_SUCCESS;

    if (result != CUDA_SUCCESS)
        tell_failure(result);
    if (!sample || result != CUDA_SUCCESS) {
        free_timer(pool, timer);
        return;
    }
    /* Earlier timers first: this one has only just started. */
    collect_some(pool);
    timer->sample = *sample;
    atomic_store_explicit(&pool->queue[pool->queued++ % TIMERS], timer, memory_order_release);
}

void timers_pause(bool collect_first)
{
    if (pauses++)
        return;

    const struct host_state host = host_state_save();
    while (atomic_flag_test_and_set_explicit(&collecting, memory_order_acquire))
        sched_yield();
    for (struct pool *pool = pools; collect_first && pool && !graphs_capturing(); pool = pool->next) {
        if (!pool->context || !pool->queue[pool->collected % TIMERS])
            continue;

        struct driver_scope scope = driver_enter(pool->context);
        if (scope.entered)
            collect(pool, TIMERS);
        driver_leave(&scope);
    }
    host_state_restore(host);
}

static void empty_pool(struct pool *pool)
{
    for (size_t i = 0; i < TIMERS; i++) {
        pool->taken[i / WORD_BITS] = 0;
        pool->queue[i] = NULL;
        pool->timers[i].start = pool->timers[i].end = NULL;
    }
    pool->collected = 0;
    pool->queued = 0;
    pool->context = NULL;
}

void timers_resume(CUcontext destroyed)
{
    for (struct pool *pool = pools; destroyed && pool; pool = pool->next)
        if (pool->context == destroyed)
            empty_pool(pool);
    if (--pauses == 0)
        atomic_flag_clear_explicit(&collecting, memory_order_release);
}

void timers_collect_all(void)
{
    if (!pools)
        return;
    timers_pause(true);
    timers_resume(NULL);
}

void timers_forget(void)
{
    for (struct pool *pool = pools; pool; pool = pool->next)
        empty_pool(pool);
    atomic_flag_clear(&collecting);
}

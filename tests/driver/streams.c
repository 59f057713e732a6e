/* Streams, captures, events and a simulated clock. */
#include "driver.h"

#include <math.h>

struct CUevent_st {
    CUcontext context;
    double time_us;
    uint64_t ready_after; /* launches */
    struct CUevent_st *next;
};

static struct CUstream_st legacy_stream, created[64];
static _Thread_local struct CUstream_st thread_stream;
static _Thread_local CUstreamCaptureMode thread_mode;
static int open_captures;
static struct CUevent_st *events;

static double now_us;
static uint64_t launches, random_state;

CUstream resolve_stream(CUstream stream, bool per_thread)
{
    if (stream == CU_STREAM_PER_THREAD || (!stream && per_thread))
        return &thread_stream;
    return !stream || stream == CU_STREAM_LEGACY ? &legacy_stream : stream;
}

API cuStreamCreate(CUstream *stream, unsigned flags)
{
    BEGIN_CALL;
    (void)flags;
    for (*stream = created; (*stream)->context;)
        ++*stream;
    (*stream)->context = current_context();
    return CUDA_SUCCESS;
}

API cuStreamDestroy_v2(CUstream stream)
{
    BEGIN_CALL;
    open_captures -= stream->capturing;
    *stream = (struct CUstream_st){0};
    return CUDA_SUCCESS;
}

API cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    BEGIN_CALL;
    *context = resolve_stream(stream, false)->context;
    return CUDA_SUCCESS;
}

void check_unsafe_call(const char *name)
{
    if (open_captures && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        violation(name);
}

API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    const CUstreamCaptureMode old = thread_mode;

    thread_mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}

static CUresult set_capturing(CUstream stream, bool capturing)
{
    if (stream->capturing == capturing)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capturing = capturing;
    open_captures += capturing ? 1 : -1;
    return CUDA_SUCCESS;
}

#define DEFINE_CAPTURE(suffix, per_thread)                                          \
    API cuStreamBeginCapture_v2##suffix(CUstream stream, CUstreamCaptureMode mode); \
    API cuStreamBeginCapture_v2##suffix(CUstream stream, CUstreamCaptureMode mode)  \
    {                                                                               \
        BEGIN_CALL;                                                                 \
        (void)mode;                                                                 \
        return set_capturing(resolve_stream(stream, per_thread), true);             \
    }                                                                               \
    API cuStreamEndCapture##suffix(CUstream stream, CUgraph *graph);                \
    API cuStreamEndCapture##suffix(CUstream stream, CUgraph *graph)                 \
    {                                                                               \
        BEGIN_CALL;                                                                 \
        *graph = NULL;                                                              \
        return set_capturing(resolve_stream(stream, per_thread), false);            \
    }

DEFINE_CAPTURE(, false)
DEFINE_CAPTURE(_ptsz, true)

API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    BEGIN_CALL;
    *status =
        resolve_stream(stream, false)->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

/* In (0, 1), from a 64-bit linear congruential generator. */
static double uniform(void)
{
    random_state = random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return ((double)(random_state >> 11) + 0.5) / 9007199254740992.0;
}

void clock_pass_lazy_load(void)
{
    now_us += 5000;
}

/* A kernel's time follows its code size and its grid, unless TEST_DRIVER_SCALED_CODE makes all code equal but one. */
void clock_advance(const struct CUfunc_st *function, unsigned blocks, const double *given_us, CUstream stream)
{
    static double noise, drift, outliers, scale, tick;
    static uint64_t scaled_code;

    if (launches++ == 0) {
        const char *scaled = getenv("TEST_DRIVER_SCALED_CODE");

        random_state = fnv_hash(&(double){setting("TEST_DRIVER_SEED", 1)}, sizeof(double));
        noise = setting("TEST_DRIVER_NOISE", 0.03);
        drift = setting("TEST_DRIVER_DRIFT", 0);
        outliers = setting("TEST_DRIVER_OUTLIERS", 0);
        scale = setting("TEST_DRIVER_SCALE", 1);
        tick = setting("TEST_DRIVER_TICK_US", 0);
        scaled_code = scaled ? strtoull(scaled, NULL, 16) : 0;
    }

    if (given_us && given_us[0] < 0) {
        stream->stuck = true;
        return;
    }

    const bool is_scaled = function->code_hash == scaled_code;
    double work = function->code_size / 16.0;
    if (given_us)
        work = given_us[is_scaled] / blocks;
    else if (scaled_code)
        work = is_scaled ? 20 * scale : 20;

    const double normal = sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform());
    const double spike = uniform() < outliers ? 2 + 18 * uniform() : 1;
    const double us = work * blocks * exp(noise * normal) * spike * (1 + drift * sin((double)launches / 300));
    now_us += tick ? tick * floor(us / tick + uniform()) : us;
}

API cuEventCreate(CUevent *event, unsigned flags)
{
    BEGIN_CALL;
    (void)flags;
    *event = calloc(1, sizeof **event);
    **event = (struct CUevent_st){.context = current_context(), .next = events};
    events = *event;
    return CUDA_SUCCESS;
}

API cuEventRecord(CUevent event, CUstream given)
{
    BEGIN_CALL;
    static double lag = -1;
    CUstream stream = resolve_stream(given, false);

    if (stream->capturing)
        return violation("an event went into a capture");
    if (!event->context->alive || event->context != (stream->context ? stream->context : current_context()))
        return violation("an event was recorded outside its context");
    lag = lag < 0 ? setting("TEST_DRIVER_LAG", 0) : lag;
    record(__func__, "\"stream\": \"%s\"",
           stream == &legacy_stream   ? "legacy"
           : stream == &thread_stream ? "per-thread"
                                      : "own");
    event->time_us = now_us;
    event->ready_after = stream->stuck ? UINT64_MAX : launches + (uint64_t)lag;
    return CUDA_SUCCESS;
}

API cuEventQuery(CUevent event)
{
    BEGIN_CALL;
    check_unsafe_call(__func__);
    if (!event->context->alive)
        return violation("an event of a destroyed context was queried");
    return launches >= event->ready_after ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    BEGIN_CALL;
    *milliseconds = (float)((end->time_us - start->time_us) / 1000);
    return launches >= end->ready_after ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

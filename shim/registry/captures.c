#include "registry/captures.h"

#include "driver/driver.h"
#include "driver/stream.h"
#include "host/lock.h"
#include "registry/contexts.h"

#include <stdlib.h>
#include <utlist.h>

struct open_capture {
    uintptr_t stream;
    struct open_capture *next;
};

static _Atomic unsigned open_capture_count;

/* Without a context, the question would add an error to the driver's log. */
bool capture_takes(CUstream stream)
{
    return open_capture_count && (!stream_is_default(stream) || driver_current_context()) &&
           stream_is_capturing(stream);
}

void capture_note_begin(CUstream stream)
{
    struct context *context = context_for(stream_context(stream));
    struct open_capture *known, *added;

    if (!context)
        return;
    lock_take(LOCK_REGISTRY);
    LL_SEARCH_SCALAR(context->open_captures, known, stream, stream_identity(stream));
    if (!known && (added = malloc(sizeof *added))) {
        added->stream = stream_identity(stream);
        LL_PREPEND(context->open_captures, added);
        open_capture_count++;
    }
    lock_drop(LOCK_REGISTRY);
}

static void close_capture(struct context *context, struct open_capture *capture)
{
    LL_DELETE(context->open_captures, capture);
    free(capture);
    open_capture_count--;
}

/* The driver is not asked for the stream's context: the handle may be a bad one. */
void capture_note_end(CUstream stream)
{
    if (!open_capture_count)
        return;

    CUcontext current = stream_is_default(stream) ? driver_current_context() : NULL;
    lock_take(LOCK_REGISTRY);
    for (struct context *context = contexts_first(); context; context = context->next) {
        struct open_capture *capture;

        LL_SEARCH_SCALAR(context->open_captures, capture, stream, stream_identity(stream));
        if (capture && (!current || context->handle == current))
            close_capture(context, capture);
    }
    lock_drop(LOCK_REGISTRY);
}

void captures_forget(struct context *context)
{
    while (context->open_captures)
        close_capture(context, context->open_captures);
}

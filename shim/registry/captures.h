/*
 * The streams that are being captured into graphs. This only saves launches from asking the driver while there is none,
 * so a capture that never ends costs a little time and nothing else.
 */
#pragma once

#include "registry/records.h"

extern _Atomic unsigned open_capture_count;

static inline bool captures_are_open(void)
{
    return atomic_load_explicit(&open_capture_count, memory_order_relaxed);
}

/* The stream is as stream_named(). */
void capture_note_begin(CUstream stream);
void capture_note_end(CUstream stream);

/* For a context that is gone. */
void captures_forget(struct context *context);

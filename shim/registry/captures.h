/*
 * The streams that are being captured into graphs. This only saves launches from asking the driver while there is none,
 * so a capture that never ends costs a little time and nothing else.
 */
#pragma once

#include "registry/records.h"

/* Whether work on that stream goes into a graph. */
bool capture_takes(CUstream stream);

/* The stream is as stream_named(). */
void capture_note_begin(CUstream stream);
void capture_note_end(CUstream stream);

/* For a context that is gone. */
void captures_forget(struct context *context);

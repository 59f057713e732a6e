/* Holds a stream still while its memory is read. Nothing here waits past the deadline. */
#pragma once

#include "base/error.h"
#include "driver/cuda_api.h"

struct pause {
    CUstream stream;
    int64_t began, deadline; /* on the monotonic clock */
    bool timed_out;
};

/* Until the stream's work has ended. */
bool pause_await_stream(struct pause *pause, struct error *err);

bool pause_read(struct pause *pause, uint64_t address, void *bytes, size_t size, struct error *err);

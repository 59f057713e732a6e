#include "record/pause.h"

#include "base/clock.h"
#include "driver/driver.h"
#include "record/allocations.h"

#include <unistd.h>

#define LONGEST_NAP_US 1000u
#define NAP_FOR_A_FREE_US 50

static bool is_in_time(struct pause *pause, const char *what, struct error *err)
{
    pause->timed_out = clock_ns(CLOCK_MONOTONIC) > pause->deadline;
    return !pause->timed_out || refuse(err, "%s in %.1f s, which is what `record_seconds` allows one launch", what,
                                       (double)(pause->deadline - pause->began) / 1e9);
}

/* It polls, since the stream may be waiting for something that this thread does next. */
bool pause_await_stream(struct pause *pause, struct error *err)
{
    CUresult result;

    for (unsigned nap_us = 1; (result = DRIVER(cuStreamQuery)(pause->stream)) == CUDA_ERROR_NOT_READY;
         nap_us += nap_us < LONGEST_NAP_US ? nap_us : 0) {
        if (!is_in_time(pause, "its stream did not finish", err))
            return false;
        usleep(nap_us);
    }
    return driver_accepts(result, "a question about its stream", err);
}

/* On the launch's own stream, and into pageable memory: making or freeing anything else can wait for other streams. */
static bool copy(const struct pause *pause, uint64_t address, void *bytes, size_t size, struct error *err)
{
    if (!allocation_is_mapped((struct range){address, address + size}))
        return refuse(err, "another thread freed some of its memory meanwhile");
    return driver_accepts(DRIVER(cuMemcpyAsync)((CUdeviceptr)bytes, address, size, pause->stream),
                          "a copy of its memory", err) &&
           driver_accepts(DRIVER(cuStreamSynchronize)(pause->stream), "a copy of its memory", err);
}

bool pause_read(struct pause *pause, uint64_t address, void *bytes, size_t size, struct error *err)
{
    for (; is_in_time(pause, "its memory was not saved", err); usleep(NAP_FOR_A_FREE_US))
        if (allocations_try_to_hold()) {
            const bool copied = copy(pause, address, bytes, size, err);

            allocations_let_go();
            return copied;
        }
    return false;
}

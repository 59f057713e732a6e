/* Times, as 64-bit counts of nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MILLISECONDS(count) (INT64_C(1000000) * (count))

static inline int64_t clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * MILLISECONDS(1000) + now.tv_nsec;
}

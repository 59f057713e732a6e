/* Tells whether another thread launched something on a stream between the two events that time a launch of ours. */
#pragma once

#include "driver/stream.h"

struct passage {
    _Atomic uint64_t *cell;
    uint64_t seen;
};

/* Around every launch, whether it is timed or not. */
struct passage traffic_enter(CUstream stream);
void traffic_leave(struct passage passage);

/* After the second event. Streams share cells, so now and then a launch on another stream makes it false too. */
bool traffic_was_alone(struct passage passage);

/* Leaving a host's thread as we found it. */
#pragma once

#include "base/arena.h"

/* Keeps errno and thread cancellation as they were, around work of ours. */
struct host_state {
    int error_number;
    int cancellation;
};

struct host_state host_state_save(void);
void host_state_restore(struct host_state state);

/* For work that writes files. A closed pipe or a size limit then gives an error, and no signal that kills the host. */
bool run_without_signals(arena_work *work, void *context, struct error *err);

/* True also if the thread blocks a signal for another reason. */
bool may_be_in_signal_handler(void);

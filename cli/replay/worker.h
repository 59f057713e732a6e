#pragma once

#include "replay/addresses.h"
#include "replay/channel.h"

/* In a forked child: tries all that is not settled, until something faults. */
_Noreturn void worker_run(const struct replay *replay, const window_list *windows, int fd);

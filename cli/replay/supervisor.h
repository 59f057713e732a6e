#pragma once

#include "replay/addresses.h"

/* Settles every trial. Fails only if there is no GPU to do it on. */
bool replay_run(struct replay *replay, const window_list *windows, struct error *err);

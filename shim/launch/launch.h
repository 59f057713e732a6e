/* The launch path: choose, prepare, before, issue, after. In the steady state it allocates nothing. */
#pragma once

#include "driver/launch_call.h"

CUresult launch_kernel(const struct launch_call *call);

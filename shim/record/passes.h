/* Under `passes`, a candidate runs only the launch shapes on whose records `replay` has found it right. */
#pragma once

#include "swap/arms.h"

bool passes_admit(const struct arm *arm, const struct launch_shape *shape);

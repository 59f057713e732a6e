/* Variables to which the donor gives more alignment than the target. No code need differ for that. */
#pragma once

#include "splice/pairing.h"

/* Cubins record no variable's alignment, so these are only the cases that a section's, or a gap in it, gives away. */
realignment_list find_realigned_variables(const struct pairing *pairing);

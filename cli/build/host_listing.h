/* Shows where the host's code differs, through objdump. */
#pragma once

#include "build/host_code.h"
#include "build/translation.h"

/* Lines for the user; none where objdump cannot tell. */
const char *host_listing(struct translator *translator, const struct translation *const sides[SOURCE_ROLES],
                         const struct host_difference *difference);

/* What the machine's settings add to every process. */
#pragma once

#include "base/arena.h"

/* The names in LD_PRELOAD, and then those in /etc/ld.so.preload. */
text_list machine_preloads(struct arena *arena);

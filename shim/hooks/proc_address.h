/* Answers cuGetProcAddress with our wrappers. */
#pragma once

#include "hooks/hooks.h"

/* Replaces what the driver found for that name, if we hook it. */
void proc_address_substitute(const struct wrappers ours[HOOK_COUNT], const char *name, void **found, int version,
                             cuuint64_t flags);

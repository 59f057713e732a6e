#pragma once

#include "hooks/hooks.h"

extern const struct wrappers wrappers[HOOK_COUNT];

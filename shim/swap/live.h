/* Decides, off the launch path, which variant each loaded kernel should run under the current rules. */
#pragma once

#include "registry/registry.h"

/* Brings every loaded module up to date. */
void live_update(const struct snapshot *snapshot);

/* Likewise for one that is being loaded, and that no other thread knows yet. */
void live_update_module(struct module *module, const struct snapshot *snapshot);

/* The one writer of what kernels run. It works off the launch path. */
#pragma once

#include "registry/records.h"
#include "rules/snapshot.h"

/* Brings every loaded module up to date, if the rules or the modules have changed. One thread calls it. */
void swap_follow_rules(void);

/* For a module that has just been loaded and that no other thread knows: under A/B, or where a file has a launch shape
 * of its own. False if something was refused. */
bool swap_prepare_module(struct module *module, const struct snapshot *snapshot);

/* For a module that is withdrawn or was never added, and that the driver no longer has. */
void swap_forget_module(struct module *module);

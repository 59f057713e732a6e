/* Looks at the code that the devices can run: for the dump directory, and for the profile's code hashes. */
#pragma once

#include "registry/registry.h"

/* Says what fails, and goes on. */
void dump_module(struct arena *scratch, const struct process *process, struct module *module,
                 const struct image *image);

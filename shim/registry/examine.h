/* Looks at the code of a module that the devices can run: for the dump directory, and for the profile's code hashes. */
#pragma once

#include "registry/records.h"

/* During its load. Says what fails, and goes on. */
void module_examine(struct module *module, const struct image *image);

/* At the first launch of one of its kernels, unless that was done at the load. */
void module_examine_once(struct module *module);

/* Looks at the code of a module that the devices can run: for the dump directory, and for the profile's code hashes. */
#pragma once

#include "cubin/identity.h"
#include "registry/records.h"
#include "report/dump.h"

/* What tells kernels of the same text apart: their callees. 0 if it calls no function. */
uint64_t reach_through_callees(struct identifier *identifier, uint32_t function);

/* During its load. Says what fails, and goes on. */
void module_examine(struct module *module, const struct image *image);

/* At the first launch of one of its kernels, unless that was done at the load. */
void module_examine_once(struct module *module);

/* The cubin that a device of that kind runs, for a module whose image was kept. It takes LOCK_WRITER meanwhile. */
bool module_running_cubin(struct arena *arena, struct module *module, unsigned sm, struct dumped_cubin *found,
                          struct error *err);

/* The end of a module or a context, and of all that we hold for it: one half before the driver's call, one after. */
#pragma once

#include "registry/records.h"

/* NULL if we hold nothing for it. */
struct module *module_begin_ending(const void *handle);
void module_end(struct module *module, bool unloaded);

/* NULL if we hold nothing for it. */
struct context *context_begin_ending(CUcontext handle);

enum ending {
    CONTEXT_SURVIVES,
    CONTEXT_DESTROYED,
    CONTEXT_ABANDONED, /* the program is done with it, but the driver may still read its modules' images */
};

void context_end(struct context *withdrawn, enum ending ending);

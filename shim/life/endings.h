/* The end of a module or a context, and with it of all that we hold for it. Each comes in two halves, around the call.
 */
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
    CONTEXT_ABANDONED, /* the program is done with it, but the driver may still have its modules and read their images
                        */
};

void context_end(struct context *withdrawn, enum ending ending);

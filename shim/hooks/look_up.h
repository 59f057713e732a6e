/* Finding functions without meeting our own wrappers. */
#pragma once

#include <stdbool.h>

/* glibc's own dlsym on a handle, past any other preload's. */
void *plain_dlsym(void *handle, const char *name);

/* The export of libcuda.so.1; NULL if it is not loaded or lacks the name. */
void *driver_export(const char *name);

/* What a call of this name would have reached without us: a later preload's definition, or the driver's. */
void *next_definition(const char *name);

/* Whether the process has asked for any of our hooks. */
bool driver_was_looked_up(void);

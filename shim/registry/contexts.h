/* The life of a context's record. */
#pragma once

#include "registry/records.h"

/* For a context that the caller's thread is using. Made if it is new; NULL if that fails, or `handle` is NULL. */
struct context *context_for(CUcontext handle);

bool contexts_exist(void);

/*
 * Withdraws the records of that handle, with their modules, and gives them as a list; NULL if there is none. There are
 * several only if another thread used the context during an earlier withdrawal that came to nothing.
 */
struct context *context_withdraw(CUcontext handle);
void context_restore(struct context *withdrawn);

/* Frees one record, once its modules, timers and second modules are gone. */
void context_free(struct context *context);

/* Calls `work` for each context, under a hold. */
void contexts_visit(void (*work)(struct context *context, void *argument), void *argument);

/* Needs LOCK_REGISTRY. */
struct context *contexts_first(void);

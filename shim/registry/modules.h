/* The life of a module's record. */
#pragma once

#include "registry/records.h"

/* The record is from calloc(), and the registry owns it from here on. */
void module_add(struct module *module);

/* How many have ever been added. */
uint64_t modules_added(void);

/* NULL if we do not follow it. */
struct module *module_withdraw(const void *handle);
void module_restore(struct module *module);

/* For one that was never added, or is withdrawn. The image is kept for ever if the driver may still read it. */
void module_free(struct module *module, bool image_in_use);

/* Every module, each held until module_let_go() or until the arena is released. */
struct held_modules {
    struct module **items;
    size_t count;
};

struct held_modules modules_hold(struct arena *arena);
void module_let_go(struct module **item);

/* These need LOCK_REGISTRY. */
void module_set_withdrawn(struct module *module, bool withdrawn);
void modules_forget_holds(void);

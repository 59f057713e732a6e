/* Loads a second image in a context, and unloads it again. */
#pragma once

#include "swap/second_image.h"

/* The image in that context, loaded by the first caller. NULL, and told, if it cannot be. It lasts as long as both. */
struct second_module *second_module_for(struct second_image *image, struct context *context);

/*
 * Another one, with constants of its own and the first one's variables. The caller holds a reference to the image, and
 * retires it before the context ends.
 */
struct second_module *second_module_private(struct second_image *image, struct context *context, struct error *err);
void second_module_retire(struct second_module *second);

/* Needs LOCK_REGISTRY. NULL if nobody has tried to load it there. */
struct second_module *second_module_find(const struct second_image *image, const struct context *context);

/* Unloads the retired ones but the latest few. */
void second_modules_trim(void);

/* Unloads the retired ones beside a module that is gone. */
void second_modules_unload_beside(const struct module *module);

/* For a context that is gone. */
void second_modules_forget(struct context *context, bool images_in_use);

/* In a forked child, under LOCK_REGISTRY: the threads that were loading are gone. */
void second_modules_stop_loading(struct context *context);

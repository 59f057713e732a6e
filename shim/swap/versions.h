/* Turns a rewritten image into a version that can be loaded beside the program's module. */
#pragma once

#include "swap/variants.h"

/* The module's version of this image, made if it is new. An image without data stands for the program's own. */
struct version *module_version(struct module *module, struct span image, const loan_list *loans, struct error *err);

/* Its variant for the kernel. Refuses a kernel whose state cannot be shared. */
struct variant *version_variant(struct version *version, struct kernel *kernel, const struct outcome *outcome,
                                struct error *err);

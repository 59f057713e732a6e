/* What a kernel's launches run in the place of the program's module. The writer replaces the list and never edits it.
 */
#pragma once

#include "swap/second_image.h"
#include "timing/measures.h"

struct arm {
    struct second_image *image;
    struct measure *comparison; /* under A/B, where the arm alternates with the original */
};

struct arms {
    _Atomic unsigned references;
    size_t count;
    struct arm items[];
};

/* A reference, or NULL if the kernel has none. */
struct arms *arms_acquire(const struct kernel *kernel);
void arms_release(struct arms *arms);

/* Takes a reference of its own to each image. NULL if memory runs out. */
struct arms *arms_make(struct second_image *const *images, size_t count, bool alternate);

/* For the writer. Takes over the reference; `arms` may be NULL. */
void arms_publish(struct kernel *kernel, struct arms *arms);

/* For a module that is withdrawn, or was never added. */
void arms_drop_all(struct module *module);

/* Says so if the kernel is in a graph and has arms. */
void arms_warn_of_graph(const struct kernel *kernel);

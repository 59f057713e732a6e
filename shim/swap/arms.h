/* What a kernel's launches run instead of the program's module. The writer replaces the list, and never edits it. */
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

/* Grows whenever any kernel's arms change. */
extern _Atomic uint64_t arms_generation;

struct lot {
    const struct arm *arm;    /* whose turn it is; NULL if all have stopped */
    const struct arm *passed; /* a stopped one whose turn it would have been, or NULL */
};

/* Ranks that have stopped different candidates still agree on the rest. */
struct lot arms_choose(const struct arms *arms, uint64_t coin);

/* For the writer. Either image may be NULL. It takes a reference to `added`; false if memory runs out. */
bool arms_exchange(struct kernel *kernel, const struct second_image *removed, struct second_image *added,
                   bool alternates);

/* For a module that is withdrawn, or was never added. */
void arms_drop_all(struct module *module);

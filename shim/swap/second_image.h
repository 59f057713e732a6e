/*
 * A swapped kernel runs from a second module, which holds only that kernel and uses the variables of the program's.
 * A second image is what such a module is loaded from, once in each context.
 */
#pragma once

#include "base/clock.h"
#include "registry/records.h"
#include "rules/decide.h"
#include "rules/excerpt.h"
#include "rules/options.h"

#define PAUSE_BEFORE_RETRY_NS MILLISECONDS(200)

/* A variable that a replacement adds, and that lives where another kernel which uses it has it already. */
struct loan {
    const char *key;
    uint64_t definition;         /* as an excerpt's variable; 0 if a plan has shown the two to be alike */
    const char *name;            /* as the lender has it */
    struct second_image *lender; /* NULL if it was spliced into the program's module at load */
};

typedef LIST(struct loan) loan_list;

struct device_excerpt {
    unsigned sm;
    struct excerpt excerpt;
};

/* Nothing but the last part changes once it is made. */
struct second_image {
    _Atomic unsigned references;
    struct arena arena;
    struct kernel *kernel;
    uint64_t serial;        /* no other has it */
    uint64_t reach;         /* of the original, as reach_through_callees() */
    outcome_list outcomes;  /* of the files that change the kernel; none for the program's own code */
    struct outcome subject; /* those as one; its `file_hash` is the body's id */
    LIST(struct device_excerpt) excerpts;
    loan_list loans; /* each holds a reference to its lender */
    enum fix_smem fix_smem;
    bool at_load; /* made during the module's load, and not for a change */

    /* LOCK_REGISTRY. */
    enum swap_state state;
    int64_t next_try; /* on the monotonic clock, after a load failed for a passing reason */
    struct second_module *modules;
};

struct second_module {
    struct context *context; /* which owns it */
    const struct module *beside;
    struct arena arena;
    CUmodule handle;
    CUfunction function;
    LIST(struct constant_copy) constants;

    _Atomic enum { SECOND_LOADING, SECOND_READY, SECOND_UNFIT } state;
    _Atomic unsigned attributes_version; /* of the kernel, as replayed */
    _Atomic uint64_t fitting_shape;      /* a hash of the last needs that it was found to fit */
    _Atomic uintptr_t stream;            /* the one that copies the constants */

    /* LOCK_REGISTRY. */
    struct second_image *image; /* NULL once it is retired */
    struct second_module *next_of_image, *next, *prev;
};

/* __constant__ data, to be brought over before each launch. */
struct constant_copy {
    CUdeviceptr to, from;
    size_t size;
};

/*
 * Completes a draft that has its kernel, reach, outcomes, subject, `fix_smem` and `at_load`, and holds one reference.
 * `lendable` are the variables that it should share. `request` lacks only the kernel and the device.
 */
struct second_image *second_image_make(const struct second_image *draft, struct excerpt_request request,
                                       const struct table *lendable, struct error *err);

/* The last reference retires its second modules. */
void second_image_release(struct second_image *image);

/* NULL if a device of that kind has no code for the kernel. */
const struct excerpt *second_image_excerpt(const struct second_image *image, unsigned sm);

/* NULL if the variable is not borrowed. */
const struct loan *second_image_loan(struct arena *arena, const struct second_image *image, const char *variable);

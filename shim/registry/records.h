/*
 * One record for each thing that the driver can destroy. We follow the modules that we changed, and under `live`,
 * `profile` or `record` all of them.
 *
 * A thread of the program may use the record of a handle that it is calling with, since it may not destroy that
 * meanwhile. Anyone else takes a hold first. The driver gives a handle's value to another thread as soon as it is
 * destroyed, so a record is withdrawn before that: it leaves the tables, and waits for its holds to end. It is restored
 * if the driver refuses.
 */
#pragma once

#include "driver/compile.h"
#include "rules/outcome.h"

#include <stdatomic.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct context {
    CUcontext handle;
    CUdevice device;
    unsigned sm;

    /* LOCK_REGISTRY. */
    unsigned holds;
    bool withdrawn;
    struct module *modules; /* its CUmodules */
    struct handle *handles; /* of those, and of libraries in this context */
    struct open_capture *open_captures;
    struct second_module *second_modules; /* oldest first */
    struct context *next, *previous;

    struct timers *timers; /* LOCK_TIMING */
};

struct code_hash {
    uint64_t name, code, reach, cubin;
};

/* A CUmodule or a CUlibrary. */
struct module {
    struct arena arena; /* the image that the driver may still read, and what follows; LOCK_WRITER once it is added */
    void *handle;
    bool is_library;
    struct context *context; /* of a CUmodule */
    CUcontext loaded_under;  /* the one that was current, which may be gone */
    const char *origin;      /* the file that it came from, or NULL */
    outcome_list splices;    /* made at load */
    struct compiler compiler;
    LIST(uint64_t) key_hashes; /* of its functions' names */
    atomic_bool in_graphs;
    struct image original; /* no bytes unless it may be needed after the load */

    /* LOCK_WRITER. */
    atomic_bool examined; /* its code hashes are known, and it has been dumped */
    LIST(struct code_hash) code_hashes;
    uint64_t planned_for;
    struct kernel *_Atomic swapped; /* those that have ever had arms */

    /* LOCK_REGISTRY. */
    unsigned holds;
    bool withdrawn, had_second_modules;
    struct kernel *kernels; /* by name */
    struct handle *handles; /* of the module itself */
    struct module *next, *previous, *next_in_context, *previous_in_context;
};

struct kernel {
    struct module *module;
    const struct outcome *splice; /* made at load, or NULL */
    struct arms *_Atomic arms;    /* what its launches run; NULL for the module as it was loaded */
    struct measure *_Atomic profile;
    struct timings *_Atomic turns; /* under A/B */
    atomic_bool occupancy_asked;
    _Atomic unsigned attributes_version;
    _Atomic uint64_t record_key; /* the sampler's */

    /* LOCK_WRITER. */
    bool ever_swapped;
    struct kernel *next_swapped;

    /* LOCK_REGISTRY. */
    struct handle *handles;
    struct attribute_call *attribute_calls; /* for a whole device */
    bool attributes_lost;
    UT_hash_handle hh;
    char name[];
};

/* A handle that the program holds: of a module or library if `kernel` is NULL, else of a function or kernel. */
struct handle {
    const void *value;
    struct module *module;
    struct kernel *kernel;
    struct context *context; /* NULL for a CUlibrary and a CUkernel */
    atomic_bool code_loaded; /* we have asked the driver to finish loading this function */

    /* LOCK_REGISTRY. */
    struct attribute_call *attribute_calls;
    struct handle *next, *next_in_context, *previous_in_context;
};

/* One call with which the program configured a kernel. */
struct attribute_call {
    enum { SET_ATTRIBUTE, SET_CACHE, SET_BANKS } kind;
    int attribute, value;
    CUdevice device; /* in a kernel's list */
    struct attribute_call *next;
};

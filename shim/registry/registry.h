/* The modules and kernels that we follow: those that we changed, and under `live` or `profile` all of them. */
#pragma once

#include "driver/compile.h"
#include "host/handle_table.h"
#include "host/process.h"
#include "rules/outcome.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct code_hash {
    uint64_t name, code, cubin;
};

/* A CUmodule or a CUlibrary. */
struct module {
    _Atomic unsigned references;
    struct arena arena; /* the image that the driver may still read, and all that follows; the watcher's once loaded */
    void *handle;
    bool is_library;
    CUcontext context;    /* of a CUmodule */
    const char *origin;   /* the file that it came from, or NULL */
    outcome_list splices; /* made at load */
    LIST(struct code_hash) code_hashes;
    struct compiler compiler;

    /* Under `live`. */
    struct image original; /* no bytes if it cannot be swapped */
    LIST(uint64_t) key_hashes;
    uint64_t planned_for; /* a snapshot's fingerprint */
    struct version *_Atomic versions;
    _Atomic unsigned busy; /* see module_hold() */

    /* Under the lock. */
    bool unloading;
    struct kernel *kernels; /* by name */
    struct handle *handles;
    struct module *next, *previous;
};

enum setting_kind { SET_ATTRIBUTE, SET_CACHE, SET_BANKS };

/* One call with which the program configured a kernel. */
struct kernel_setting {
    enum setting_kind kind;
    int attribute, value;
    CUcontext context; /* or NULL, for every context on `device` */
    CUdevice device;
};

#define MOST_KERNEL_SETTINGS 1024u

struct kernel {
    struct module *module;
    const struct outcome *splice;    /* made at load, or NULL */
    struct variant *_Atomic variant; /* what launches should run instead, or NULL */
    struct measure *_Atomic profile;
    atomic_bool in_graph, occupancy_asked;
    _Atomic unsigned settings_version;

    /* Under the lock. */
    struct kernel_setting *settings;
    size_t setting_count;
    bool settings_lost;
    UT_hash_handle hh;
    char name[];
};

/* A handle that the program holds: of a module or library if `kernel` is NULL, else of a function or kernel. */
struct handle {
    const void *value;
    struct module *module;
    struct kernel *kernel;
    CUcontext context; /* NULL for a CUlibrary and a CUkernel */
    struct handle *next;
};

extern struct handle_table module_handles, kernel_handles;

/* The program may not use a handle while it unloads it, so the record stays valid for the call. */
static inline struct handle *registry_find_module(const void *handle)
{
    return handle_table_get(&module_handles, handle);
}

static inline struct handle *registry_find_kernel(const void *handle)
{
    return handle_table_get(&kernel_handles, handle);
}

struct module *module_new(void);
void module_release(struct module *module);

/* Takes over the reference. If memory runs out, the module is kept for ever, since the driver may read its image. */
void registry_add_module(struct module *module);

/* `name` is NULL for the CUmodule of a library. */
void registry_add_handle(struct module *module, const void *value, const char *name, CUcontext context);

/* Made if it is missing; NULL if memory runs out. */
struct kernel *module_kernel(struct module *module, const char *name);

/* Holds off the module's unload, after which its handle and image may be gone, until the arena is released. */
bool module_hold(struct arena *arena, struct module *module);

/* A reference to each module, to be released with the arena. */
typedef LIST(struct module *) module_list;
module_list registry_modules(struct arena *arena);

/*
 * The driver may give a handle's value to another thread as soon as it is unloaded. So a module leaves the tables
 * first, and comes back if the unload fails.
 */
struct module *registry_withdraw(const void *handle);
void registry_restore(struct module *module);

/* Forgets the handles of a context that is gone, and returns its modules, withdrawn, one at a time. */
struct module *registry_withdraw_from(CUcontext context);

/* In a forked child, under the lock: the threads that held modules busy are gone. */
void registry_forget_holds(void);

/*
 * Live swap runs a kernel from a second module.
 *
 *   version   one rewritten image of a module
 *   variant   one kernel of a version
 *   copy      a version, loaded in one context
 *   instance  a variant, in one context
 *
 * All of them last until the program's module is unloaded, so a launch never meets one that is being freed.
 */
#pragma once

#include "launch/launch.h"
#include "registry/registry.h"

#define MOST_VERSIONS 256u /* of one module */

/* The cubin for one kind of device, checked and ready to be given addresses. */
struct version_code {
    unsigned sm;
    struct span cubin;
    struct table own_variables; /* names that the program's module does not have */
};

/* A variable that a version takes from another replacement which has added it too. */
struct loan {
    const char *name;       /* as the lender has it; lasts as long as the module */
    struct version *lender; /* NULL if it was spliced into the program's module at load */
};

typedef LIST(struct loan) loan_list;

struct version {
    struct arena arena;
    uint64_t hash; /* of its image and loans */
    loan_list loans;
    LIST(struct version_code) codes;
    struct variant *_Atomic variants;
    struct copy *_Atomic copies;
    struct version *next;
};

struct variant {
    struct kernel *kernel;
    struct version *version;
    struct outcome outcome;  /* for a revert, only `file` and `function`, with a `file_hash` of 0 */
    struct measure *measure; /* under A/B */
    struct instance *_Atomic instances;
    struct variant *next;
};

/* __constant__ data, to be brought over before each launch. */
struct constant_copy {
    CUdeviceptr to, from;
    size_t size;
};

struct copy {
    CUcontext _Atomic context; /* NULL once it is destroyed; the record is then used again */
    _Atomic enum { COPY_LOADING, COPY_READY, COPY_FAILED } state;
    struct arena arena;
    CUmodule module;
    CUdevice device;
    LIST(struct constant_copy) constants;
    _Atomic uintptr_t stream; /* the one that copies them */
    struct copy *next;
};

struct instance {
    CUcontext _Atomic context;
    struct variant *variant;
    struct copy *copy;
    CUfunction function;
    _Atomic unsigned settings_version; /* of the kernel, as replayed */
    _Atomic uint64_t fitting_shape;    /* the last block size and shared size found to keep the occupancy */
    atomic_bool failed;
    struct instance *next;
};

void kernel_set_variant(struct kernel *kernel, struct variant *variant);

struct instance *variant_prepare(struct variant *variant, const struct launch *launch, CUcontext context);

static inline bool launch_needs_occupancy(const struct kernel *kernel, const struct launch *launch)
{
    return launch->form == LAUNCH_COOPERATIVE || kernel->occupancy_asked ||
           (launch->config && launch_has_attribute(launch, CU_LAUNCH_ATTRIBUTE_COOPERATIVE));
}

static inline uint64_t launch_occupancy_key(const struct launch *launch)
{
    const uint32_t *block = launch->shape.block;

    return (uint64_t)(block[0] * block[1] * block[2]) << 32 | launch->shape.dynamic_shared;
}

/* Ready for this launch, or NULL if the program's own kernel is to run. */
static inline struct instance *variant_instance(struct variant *variant, const struct launch *launch, CUcontext context)
{
    struct instance *instance = atomic_load_explicit(&variant->instances, memory_order_acquire);

    while (instance && instance->context != context)
        instance = instance->next;
    if (instance && instance->failed)
        return NULL;
    if (instance && instance->settings_version == variant->kernel->settings_version &&
        (!launch_needs_occupancy(variant->kernel, launch) || instance->fitting_shape == launch_occupancy_key(launch)))
        return instance;
    return variant_prepare(variant, launch, context);
}

bool instance_copy_constants_now(struct instance *instance, const struct launch *launch);

static inline bool instance_copy_constants(struct instance *instance, const struct launch *launch)
{
    return !instance->copy->constants.count || instance_copy_constants_now(instance, launch);
}

/* The program's own kernel runs in this context from now on. `result` may be CUDA_SUCCESS if `reason` says it all. */
void instance_give_up(struct instance *instance, const char *reason, CUresult result);

/* The version in the current context, loaded on the first call. NULL for now while another thread loads it. */
struct copy *version_copy(struct version *version, const struct module *module, CUcontext context, struct error *err);

void variants_unload(struct module *module);
void variants_forget_context(struct module *module, CUcontext context); /* under the lock */
void variants_free(struct module *module);

/* Loads a version as a second module that shares the first one's variables, and unloads it again. */
#include "cubin/write.h"
#include "driver/driver.h"
#include "splice/pairing.h"
#include "splice/share_state.h"
#include "swap/loans.h"
#include "swap/variants.h"

#include <stdlib.h>

struct copying {
    const struct version *version;
    const struct module *module;
    struct copy *copy;
    const struct version_code *code;
};

static bool failed(struct error *err, const char *what, CUresult result)
{
    return refuse(err, "the driver answered %s with %s", what, driver_error_name(result));
}

/* version_copy() has loaded it. */
static CUmodule lenders_module(const struct loan *loan, CUcontext context)
{
    const struct copy *copy = loan->lender->copies;

    while (copy && copy->context != context)
        copy = copy->next;
    return copy ? copy->module : NULL;
}

/* `*address` stays 0 for a variable that is the replacement's own. */
static bool find_original(struct arena *arena, const struct copying *c, const struct symbol *symbol,
                          CUdeviceptr *address, struct error *err)
{
    const struct module *module = c->module;
    const struct loan *loan = loan_of(arena, &c->version->loans, symbol->name);
    const char *name = loan ? loan->name : symbol->name;
    size_t size = 0;

    /* The driver may know the name all the same, from an earlier replacement that was spliced at load. */
    if (!loan && table_get(&c->code->own_variables, span_of_text(name)))
        return true;

    const CUresult result =
        loan && loan->lender
            ? DRIVER(cuModuleGetGlobal_v2)(address, &size, lenders_module(loan, c->copy->context), name)
        : module->is_library ? DRIVER(cuLibraryGetGlobal)(address, &size, module->handle, name)
                             : DRIVER(cuModuleGetGlobal_v2)(address, &size, module->handle, name);

    return (result == CUDA_SUCCESS && size == symbol->entry[SASS].size) ||
           refuse(err, "the address of variable " NAME_FORMAT " cannot be had (%s)", symbol->name,
                  driver_error_name(result));
}

static bool list_constants(struct arena *arena, const struct copying *c, const struct cubin *cubin, struct error *err)
{
    struct copy *copy = c->copy;

    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        struct constant_copy constant = {0};

        if (!state_is_constant(cubin, id))
            continue;
        if (!find_original(arena, c, symbol_at(cubin, id), &constant.from, err))
            return false;
        if (!constant.from)
            continue;

        const CUresult result =
            DRIVER(cuModuleGetGlobal_v2)(&constant.to, &constant.size, copy->module, symbol_at(cubin, id)->name);
        if (result != CUDA_SUCCESS)
            return failed(err, "a look-up of its constants", result);
        LIST_PUSH(arena, copy->constants, constant);
    }
    return true;
}

static bool load_copy(struct arena *arena, void *context, struct error *err)
{
    struct copying *c = context;
    struct arena *scratch = arena_child(arena);
    CUresult result = DRIVER(cuCtxGetDevice)(&c->copy->device);
    const unsigned sm = result == CUDA_SUCCESS ? driver_device_sm(c->copy->device) : 0;
    struct cubin *cubin;
    struct span image;

    for (size_t i = 0; i < c->version->codes.count; i++)
        if (c->version->codes.items[i].sm == sm)
            c->code = &c->version->codes.items[i];
    if (!c->code)
        return refuse(err, "the driver does not say which device the launch is on");
    if (!(cubin = cubin_read(scratch, c->code->cubin, err)))
        return false;

    uint64_t *addresses = ARENA_NEW(scratch, uint64_t, cubin->symbols.count);
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        CUdeviceptr address = 0;

        if (state_is_global(cubin, id) && !(symbol_at(cubin, id)->entry[SASS].other & STO_CUDA_MANAGED) &&
            !find_original(scratch, c, symbol_at(cubin, id), &address, err))
            return false;
        if (address && address % variable_alignment(cubin, symbol_at(cubin, id)))
            return refuse(err, "variable " NAME_FORMAT " may need more alignment than it has in the running program",
                          symbol_at(cubin, id)->name);
        addresses[id] = address;
    }
    if (!state_bind_addresses(cubin, addresses, err) || !cubin_write(arena, cubin, &image, err))
        return false;
    if ((result = DRIVER(cuModuleLoadData)(&c->copy->module, image.data)) != CUDA_SUCCESS) {
        c->copy->module = NULL;
        return failed(err, "its load", result);
    }

    const bool ok = list_constants(arena, c, cubin, err);
    arena_release(scratch);
    return ok;
}

/* Sets `*fresh` if the caller is to load it. */
static struct copy *claim_copy(struct version *version, CUcontext context, bool *fresh)
{
    struct copy *copy, *unused = NULL;

    shim_lock();
    for (copy = version->copies; copy && copy->context != context; copy = copy->next)
        unused = copy->context ? unused : copy;
    *fresh = !copy;
    if (!copy && (copy = unused ? unused : calloc(1, sizeof *copy))) {
        copy->state = COPY_LOADING;
        copy->context = context;
        if (!unused) {
            copy->next = version->copies;
            version->copies = copy;
        }
    }
    shim_unlock();
    return copy;
}

// NOLINTNEXTLINE(misc-no-recursion): a lender is an older version, of which there are at most MOST_VERSIONS
struct copy *version_copy(struct version *version, const struct module *module, CUcontext context, struct error *err)
{
    for (size_t i = 0; i < version->loans.count; i++)
        if (version->loans.items[i].lender && !version_copy(version->loans.items[i].lender, module, context, err))
            return NULL;

    bool fresh;
    struct copy *copy = claim_copy(version, context, &fresh);

    error_set(err, ERROR_REFUSED, "%s", copy ? "its module could not be loaded" : "out of memory");
    if (!copy)
        return NULL;
    if (fresh)
        copy->state = arena_run(&copy->arena, load_copy, &(struct copying){version, module, copy, NULL}, err)
                          ? COPY_READY
                          : COPY_FAILED;
    if (copy->state == COPY_LOADING)
        err->code = ERROR_NONE;
    return copy->state == COPY_READY ? copy : NULL;
}

void variants_unload(struct module *module)
{
    for (struct version *version = module->versions; version; version = version->next)
        for (struct copy *copy = version->copies; copy; copy = copy->next) {
            if (!copy->context || !copy->module)
                continue;

            struct driver_scope scope = driver_enter(copy->context);
            /* The driver may still read the image of a module that it will not unload. */
            if (!scope.entered || DRIVER(cuModuleUnload)(copy->module) != CUDA_SUCCESS)
                copy->arena = (struct arena){0};
            driver_leave(&scope);
        }
}

void variants_forget_context(struct module *module, CUcontext context)
{
    for (struct version *version = module->versions; version; version = version->next) {
        for (struct variant *variant = version->variants; variant; variant = variant->next)
            for (struct instance *instance = variant->instances; instance; instance = instance->next)
                if (instance->context == context)
                    instance->context = NULL;
        for (struct copy *copy = version->copies; copy; copy = copy->next) {
            if (copy->context != context)
                continue;
            arena_release(&copy->arena);
            memset(&copy->constants, 0, sizeof copy->constants);
            copy->module = NULL;
            copy->stream = 0;
            copy->context = NULL;
        }
    }
}

void variants_free(struct module *module)
{
    for (struct version *version = module->versions, *next_version; version; version = next_version) {
        next_version = version->next;
        for (struct variant *variant = version->variants; variant; variant = variant->next)
            for (struct instance *instance = variant->instances, *next; instance; instance = next) {
                next = instance->next;
                free(instance);
            }
        for (struct copy *copy = version->copies, *next; copy; copy = next) {
            next = copy->next;
            arena_release(&copy->arena);
            free(copy);
        }
        arena_release(&version->arena);
        free(version);
    }
}

#include "registry/adopt.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/names.h"
#include "driver/driver.h"
#include "host/guest.h"
#include "host/process.h"
#include "registry/contexts.h"
#include "registry/modules.h"
#include "report/log.h"

#include <stdlib.h>

struct module *_Atomic unseen_module;

struct stranger {
    const void *value;
    const char *name;
    struct context *context; /* NULL for a CUkernel */
    const void *owner;       /* its CUmodule or CUlibrary, if the driver says */
};

/* The driver logs an error for the wrong kind of handle. Those that we miss are functions, so that is asked first. */
static CUresult identify(struct stranger *s)
{
    CUresult result = DRIVER(cuFuncGetName)(&s->name, (CUfunction)s->value);

    if (result == CUDA_SUCCESS) {
        DRIVER(cuFuncGetModule)((CUmodule *)&s->owner, (CUfunction)s->value);
        return (s->context = context_for(driver_current_context())) ? result : CUDA_ERROR_INVALID_CONTEXT;
    }
    if ((result = DRIVER(cuKernelGetName)(&s->name, (CUkernel)s->value)) == CUDA_SUCCESS)
        DRIVER(cuKernelGetLibrary)((CUlibrary *)&s->owner, (CUkernel)s->value);
    return result;
}

static bool has_key(const struct module *module, uint64_t key_hash)
{
    bool found = false;

    for (size_t i = 0; i < module->key_hashes.count; i++)
        found |= module->key_hashes.items[i] == key_hash;
    return found;
}

/* No call leads from a library's CUmodule to the library, so each that has the name is asked for its function. */
static bool adopt_into_library(struct arena *arena, void *context, struct error *err)
{
    const struct stranger *s = context;
    const uint64_t key_hash = hash_bytes(span_of_text(name_key(arena, s->name)));
    const struct held_modules modules = modules_hold(arena);
    CUfunction function = NULL;
    CUkernel kernel;

    (void)err;
    for (size_t i = 0; i < modules.count && function != s->value; i++) {
        struct module *module = modules.items[i];

        if (module->is_library && has_key(module, key_hash) &&
            DRIVER(cuLibraryGetKernel)(&kernel, module->handle, s->name) == CUDA_SUCCESS &&
            DRIVER(cuKernelGetFunction)(&function, kernel) == CUDA_SUCCESS && function == s->value)
            handle_add(module, s->value, s->name, s->context);
        module_let_go(&modules.items[i]);
    }
    return function == s->value;
}

static struct module *find_unseen_module(void)
{
    struct module *made = unseen_module ? NULL : calloc(1, sizeof *made), *none = NULL;

    if (made && atomic_compare_exchange_strong(&unseen_module, &none, made)) {
        made->handle = made;
        module_add(made);
    } else {
        free(made);
    }
    return unseen_module;
}

static void adopt(struct stranger *s)
{
    const struct handle *owner = handle_of_module(s->owner);
    struct error err;

    if (owner)
        handle_add(owner->module, s->value, s->name, s->context ? owner->context : NULL);
    else if (!(s->context && arena_run_once(adopt_into_library, s, &err)) && find_unseen_module())
        handle_add(unseen_module, s->value, s->name, s->context);
}

/* Its unload may pass us by too, and the driver then gives the value to another kernel. */
static bool is_still_named(const struct handle *handle)
{
    const char *name;

    return (handle->context ? DRIVER(cuFuncGetName)(&name, (CUfunction)handle->value)
                            : DRIVER(cuKernelGetName)(&name, (CUkernel)handle->value)) == CUDA_SUCCESS &&
           text_equal(name, handle->kernel->name);
}

struct handle *adopt_handle(const void *function, struct handle *known)
{
    if (!function || !process_if_started() || !process_if_started()->follows_all || (known && is_still_named(known)))
        return known;

    const struct host_state host = host_state_save();
    struct driver_scope scope = driver_enter(NULL);
    struct stranger stranger = {.value = function};
    const CUresult result = identify(&stranger);
    if (result == CUDA_SUCCESS)
        adopt(&stranger);
    else if (result != CUDA_ERROR_INVALID_HANDLE) /* the program's own call will fail on that */
        say_once(LOG_WARN, "a kernel is neither timed nor swapped: its handle came from no hooked call, and the driver "
                           "does not name it");
    driver_leave(&scope);
    host_state_restore(host);
    return result == CUDA_SUCCESS ? handle_of_kernel(function) : NULL;
}

#include "registry/explain.h"

#include "base/text.h"
#include "cubin/function.h"
#include "driver/driver.h"
#include "fatbin/scan.h"
#include "host/guest.h"
#include "host/libelf_loader.h"
#include "registry/blame.h"
#include "registry/handles.h"
#include "registry/no_code.h"
#include "registry/origins.h"
#include "report/log.h"

/* NULL for another kind of device, and if it cannot be read. */
static const struct cubin *cubin_for_sm_12x(struct arena *arena, const struct image *image, unsigned sm)
{
    const struct entry *entry = sm_is_12x(sm) ? image_entry_for_device(image, sm) : NULL;
    struct error unreadable;
    struct span bytes;

    return entry && libelf_open(&unreadable) && entry_unpack(arena, entry, &bytes, &unreadable)
               ? cubin_read(arena, bytes, &unreadable)
               : NULL;
}

bool explain_refused_code(struct arena *arena, const char *call, const struct origin *origin)
{
    const struct device_kinds devices = driver_device_kinds();

    for (size_t i = 0; i < devices.count; i++) {
        const unsigned sm = devices.sm[i];
        const struct cubin *cubin = cubin_for_sm_12x(arena, &origin->image, sm);
        const struct function *function = cubin ? cubin_find_tcgen05(cubin) : NULL;

        if (function) {
            const char *reason = arena_printf(
                arena,
                NAME_FORMAT
                " uses tcgen05 instructions, which sm_%u lacks; compile the module from source for sm_%u, without them",
                function->name, sm, sm);

            say_once(LOG_ERROR, "%s returned CUDA_ERROR_NOT_FOUND because %s", call, reason);
            no_code_event(arena, &(struct failed_call){call, CUDA_ERROR_NOT_FOUND, .function = function->name}, origin,
                          sm, reason);
            return true;
        }
        if (cubin && cubin_is_relocatable(cubin)) {
            say_once(LOG_ERROR,
                     "%s returned CUDA_ERROR_NOT_FOUND for relocatable code; link it, or compile it without -rdc",
                     call);
            return true;
        }
    }
    return false;
}

struct question {
    const char *call;
    const void *module;
    const char *name; /* that was asked for, or NULL where nothing can simply be missing */
};

static bool image_defines(struct arena *arena, const struct image *image, const char *name, struct error *err)
{
    const struct device_kinds devices = driver_device_kinds();
    text_list names = {0};

    for (size_t i = 0; i < devices.count; i++) {
        const struct entry *entry = image_entry_for_device(image, devices.sm[i]);

        if (entry && !entry_function_names(arena, entry, false, &names, err))
            return false;
    }
    for (size_t i = 0; i < names.count; i++)
        if (text_equal(names.items[i], name))
            return true;
    return false;
}

static bool explain_not_found(struct arena *arena, void *context, struct error *err)
{
    const struct question *q = context;
    const struct origin origin = origin_of_module(arena, q->module);

    if ((q->name && !image_defines(arena, &origin.image, q->name, err)) ||
        explain_refused_code(arena, q->call, &origin))
        return true;
    say_once(LOG_ERROR,
             "%s returned CUDA_ERROR_NOT_FOUND for %s, which its module defines. Under lazy loading that can be a late "
             "refusal of the reserved shared-memory symbols; try CUDA_MODULE_LOADING=EAGER, or `fix_smem: always`",
             q->call, q->name ? q->name : "a kernel");
    return true;
}

static bool is_refusal_of_code(CUresult result)
{
    return result == CUDA_ERROR_NOT_FOUND && driver_has_sm_12x();
}

void explain_failed_look_up(const char *call, CUresult result, const void *module, const char *name)
{
    const struct host_state host = host_state_save();
    const struct handle *handle = handle_of_module(module);
    struct error err;

    if (is_refusal_of_code(result))
        arena_run_once(explain_not_found, &(struct question){call, module, name}, &err);
    else if (handle && handle->module->splices.count)
        blame_for_loading(call, result, &handle->module->splices.items[0]);
    else if (is_want_of_code(result))
        no_code_in_module(&(struct failed_call){call, result, .function = name}, module);
    host_state_restore(host);
}

/* Gives the splice that may be to blame instead, or NULL. */
static const struct outcome *explain_or_find_splice(const char *call, CUresult result, const void *function)
{
    const struct handle *handle = handle_of_kernel(function);
    CUlibrary library = handle ? handle->module->handle : NULL;
    struct error err;

    if (!is_refusal_of_code(result) && (!is_want_of_code(result) || (handle && handle->kernel->splice)))
        return handle ? handle->kernel->splice : NULL;
    /* Only a CUkernel can still be without its code. */
    if (!library)
        DRIVER(cuKernelGetLibrary)(&library, (CUkernel)function);
    if (is_want_of_code(result))
        no_code_in_module(&(struct failed_call){call, result, .function = handle ? handle->kernel->name : NULL},
                          library);
    else
        arena_run_once(explain_not_found, &(struct question){call, library, NULL}, &err);
    return NULL;
}

void explain_failed_call(const char *call, CUresult result, const void *function)
{
    const struct host_state host = host_state_save();
    const struct outcome *splice = explain_or_find_splice(call, result, function);

    if (splice)
        blame_for_loading(call, result, splice);
    host_state_restore(host);
}

void explain_failed_attribute(CUresult result, const void *function, int attribute, int value)
{
    const struct host_state host = host_state_save();
    const struct outcome *splice = explain_or_find_splice("setting an attribute", result, function);

    if (splice)
        blame_for_attribute(result, splice, attribute, value);
    host_state_restore(host);
}

void explain_failed_launch(CUresult result, const void *function, const struct launch_shape *shape)
{
    const struct host_state host = host_state_save();
    const struct outcome *splice = explain_or_find_splice("its launch", result, function);

    if (splice)
        blame_for_launch(result, splice, shape);
    host_state_restore(host);
}

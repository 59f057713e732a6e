#include "registry/explain.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "cubin/function.h"
#include "driver/driver.h"
#include "fatbin/scan.h"
#include "host/caller_memory.h"
#include "host/guest.h"
#include "host/libelf_loader.h"
#include "host/lock.h"
#include "registry/blame.h"
#include "registry/handles.h"
#include "report/log.h"

#include <limits.h>
#include <stdlib.h>

#define REMEMBERED_FILES 64u

struct remembered_image remembered_images[REMEMBERED_IMAGES];

/* LOCK_NOTES. A file's module is remembered with the address of its cell here as its image. */
static char *remembered_files[REMEMBERED_FILES];

void explain_note_file(const void *handle, const char *path)
{
    char **cell = &remembered_files[handle_hash(handle) % REMEMBERED_FILES], *copy = strdup(path);

    lock_take(LOCK_NOTES);
    free(*cell);
    *cell = copy;
    lock_drop(LOCK_NOTES);
    explain_note_image(handle, cell);
}

static const void *remembered_image(const void *handle)
{
    const struct remembered_image *cell = &remembered_images[handle_hash(handle) % REMEMBERED_IMAGES];

    return cell->handle == handle ? cell->image : NULL;
}

void explain_note_alias(const void *module, const void *library)
{
    explain_note_image(module, remembered_image(library));
}

static bool recall_image(struct arena *arena, const void *source, struct span *bytes, struct error *err)
{
    struct caller_image given;

    if ((uintptr_t)source - (uintptr_t)remembered_files < sizeof remembered_files) {
        char *path = ARENA_NEW(arena, char, PATH_MAX);

        lock_take(LOCK_NOTES);
        if (*(char *const *)source)
            strncpy(path, *(char *const *)source, PATH_MAX - 1);
        lock_drop(LOCK_NOTES);
        return file_read(arena, path, LIMIT_IMAGE_BYTES, bytes, NULL, err);
    }
    /* The program may have freed it since. */
    if (!caller_image_measure(source, true, &given))
        return false;
    *bytes = caller_memory_copy(arena, given.bytes);
    return true;
}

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

bool explain_refused_code(struct arena *arena, const char *call, const struct image *image)
{
    const struct device_kinds devices = driver_device_kinds();

    for (size_t i = 0; i < devices.count; i++) {
        const struct cubin *cubin = cubin_for_sm_12x(arena, image, devices.sm[i]);
        const struct function *function = cubin ? cubin_find_tcgen05(cubin) : NULL;

        if (!function && !(cubin && cubin_is_relocatable(cubin)))
            continue;
        if (!function)
            say_once(LOG_ERROR,
                     "%s returned CUDA_ERROR_NOT_FOUND for relocatable code; link it, or compile it without -rdc",
                     call);
        else
            say_once(LOG_ERROR,
                     "%s returned CUDA_ERROR_NOT_FOUND because " NAME_FORMAT " uses tcgen05 instructions, which sm_%u "
                     "lacks; compile the module from source for sm_%u, without them",
                     call, function->name, devices.sm[i], devices.sm[i]);
        return true;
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
    struct image image = {0};
    struct span bytes;

    if (recall_image(arena, remembered_image(q->module), &bytes, err))
        image_open(arena, bytes, &image, err);
    if ((q->name && !image_defines(arena, &image, q->name, err)) || explain_refused_code(arena, q->call, &image))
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
    host_state_restore(host);
}

/* Gives the splice that may be to blame instead, or NULL. */
static const struct outcome *explain_or_find_splice(const char *call, CUresult result, const void *function)
{
    const struct handle *handle = handle_of_kernel(function);
    CUlibrary library = handle ? handle->module->handle : NULL;
    struct error err;

    if (!is_refusal_of_code(result))
        return handle ? handle->kernel->splice : NULL;
    /* Only a CUkernel can still be without its code. */
    if (!library)
        DRIVER(cuKernelGetLibrary)(&library, (CUkernel)function);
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

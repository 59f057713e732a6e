#include "explain.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "caller_memory.h"
#include "driver.h"
#include "events.h"
#include "fatbin/scan.h"
#include "libelf_loader.h"
#include "log.h"
#include "registry.h"

#include <limits.h>
#include <stdlib.h>

#define REMEMBERED_FILES 64u

struct remembered_image remembered_images[REMEMBERED_IMAGES];

/* Under the lock. A file's module is remembered with the address of its cell here as its image. */
static char *remembered_files[REMEMBERED_FILES];

void explain_note_file(const void *handle, const char *path)
{
    char **cell = &remembered_files[handle_hash(handle) % REMEMBERED_FILES], *copy = strdup(path);

    shim_lock();
    free(*cell);
    *cell = copy;
    shim_unlock();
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

        shim_lock();
        if (*(char *const *)source)
            strncpy(path, *(char *const *)source, PATH_MAX - 1);
        shim_unlock();
        return file_read(arena, path, LIMIT_IMAGE_BYTES, bytes, NULL, err);
    }
    /* The program may have freed it since. */
    if (!caller_image_measure(source, true, &given))
        return false;
    *bytes = caller_memory_copy(arena, given.bytes);
    return true;
}

struct question {
    const void *module;
    const char *name;
};

static bool image_defines(struct arena *arena, void *context, struct error *err)
{
    const struct question *question = context;
    const struct device_kinds devices = driver_device_kinds();
    text_list names = {0};
    struct image image;
    struct span bytes;

    if (!libelf_open(err) || !recall_image(arena, remembered_image(question->module), &bytes, err) ||
        !image_open(arena, bytes, &image, err))
        return false;
    for (size_t i = 0; i < devices.count; i++) {
        const struct entry *entry = image_entry_for_device(&image, devices.sm[i]);

        if (entry && !entry_function_names(arena, entry, false, &names, err))
            return false;
    }
    for (size_t i = 0; i < names.count; i++)
        if (text_equal(names.items[i], question->name))
            return true;
    return false;
}

static bool may_be_reserved_symbols(CUresult result)
{
    return result == CUDA_ERROR_NOT_FOUND && driver_has_sm_12x();
}

static void explain_late_refusal(const char *call, const char *name)
{
    say_once(LOG_ERROR,
             "%s returned CUDA_ERROR_NOT_FOUND for %s, which its module defines. Under lazy loading that can be a late "
             "refusal of the reserved shared-memory symbols; try CUDA_MODULE_LOADING=EAGER, or `fix_smem: always`",
             call, name);
}

static void blame_splice(const char *call, CUresult result, const struct outcome *splice, const char *cause)
{
    struct error line;

    error_set(&line, ERROR_REFUSED, "%s failed with %s: %s", call, driver_error_name(result),
              cause ? cause : "run without the replacement to see whether it is the cause");
    say_once(LOG_ERROR, "%s: %s was replaced, and %s", splice->file, splice->function, line.text);
    event_outcome("failure", &(struct outcome){.kind = OUTCOME_REFUSED,
                                               .file = splice->file,
                                               .function = splice->function,
                                               .reason = line.text});
}

void explain_failed_look_up(const char *call, CUresult result, const void *module, const char *name)
{
    const struct host_state host = host_state_save();
    const struct handle *handle = registry_find_module(module);
    struct error err;

    if (name && may_be_reserved_symbols(result) &&
        arena_run_once(image_defines, &(struct question){module, name}, &err))
        explain_late_refusal(call, name);
    else if (handle && handle->module->splices.count && result != CUDA_ERROR_NOT_FOUND)
        blame_splice(call, result, &handle->module->splices.items[0], NULL);
    host_state_restore(host);
}

static const struct outcome *splice_of(const void *function)
{
    const struct handle *handle = registry_find_kernel(function);

    return handle ? handle->kernel->splice : NULL;
}

static void explain(const char *call, CUresult result, const void *function, const char *cause)
{
    const struct host_state host = host_state_save();
    const struct handle *handle = registry_find_kernel(function);

    if (may_be_reserved_symbols(result))
        explain_late_refusal(call, handle ? handle->kernel->name : "a kernel");
    else if (splice_of(function))
        blame_splice(call, result, splice_of(function), cause);
    host_state_restore(host);
}

void explain_failed_call(const char *call, CUresult result, const void *function)
{
    explain(call, result, function, NULL);
}

static const char *shared_cause(const struct outcome *splice, unsigned dynamic, struct error *cause)
{
    if (!splice || !dynamic || splice->after.shared <= splice->before.shared)
        return NULL;
    error_set(cause, ERROR_REFUSED,
              "its static shared memory grew from %u to %u bytes, which leaves less for the %u dynamic bytes "
              "that the program asks for; use less",
              splice->before.shared, splice->after.shared, dynamic);
    return cause->text;
}

void explain_failed_attribute(CUresult result, const void *function, int attribute, int value)
{
    struct error cause;

    explain("setting an attribute", result, function,
            attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                ? shared_cause(splice_of(function), (unsigned)value, &cause)
                : NULL);
}

void explain_failed_launch(CUresult result, const void *function, const struct launch_shape *shape)
{
    const struct outcome *splice = splice_of(function);
    const uint64_t threads = (uint64_t)shape->block[0] * shape->block[1] * shape->block[2];
    struct error cause;

    if (splice && threads > splice->after.largest_block && threads <= splice->before.largest_block)
        error_set(&cause, ERROR_REFUSED,
                  "with %u registers instead of %u, at most %u threads fit in a block, and the program launches "
                  "%zu; add __launch_bounds__(%u), or compile with -maxrregcount",
                  splice->after.registers, splice->before.registers, splice->after.largest_block, (size_t)threads,
                  splice->before.largest_block);
    else if (splice && result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        error_set(&cause, ERROR_REFUSED,
                  "fewer blocks fit on the GPU at once, with %u registers instead of %u and %u bytes of shared "
                  "memory instead of %u; use no more than the original",
                  splice->after.registers, splice->before.registers, splice->after.shared, splice->before.shared);
    else if (!shared_cause(splice, shape->dynamic_shared, &cause))
        cause.text[0] = '\0';
    explain("its launch", result, function, cause.text[0] ? cause.text : NULL);
}

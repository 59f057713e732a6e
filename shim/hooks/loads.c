/* The six load hooks, and the short way through them when nothing is configured. */
#include "hooks/hooks.h"
#include "host/guest.h"
#include "life/life.h"
#include "load/load.h"
#include "registry/no_code.h"
#include "report/log.h"

#define MOST_SAVED_VALUES 32u

/* Another preload can lead a call through our wrappers a second time. */
static _Thread_local bool loading __attribute__((tls_model("initial-exec")));

static CUresult load_without_settings(const struct load_call *call, void *const *failed_values, const struct error *err)
{
    const bool strict = process_is_strict_by_variable();

    say(LOG_ERROR, "the configuration cannot be read for now: %s; %s", err->text,
        strict ? "under `strict` the load fails" : "the program's own code is loaded");
    return strict ? CUDA_ERROR_INVALID_IMAGE : failed_values ? CUDA_ERROR_NOT_FOUND : load_call_forward(call, NULL);
}

__attribute__((noinline)) static CUresult load_with_care(const struct load_call *call, void *const *failed_values)
{
    const struct host_state host = host_state_save();
    struct error err;
    const struct process *process = life_begin_load(&err);

    assert_nothing_locked();
    loading = true;

    const CUresult result =
        process ? load_through_rules(process, call, failed_values) : load_without_settings(call, failed_values, &err);
    loading = false;
    if (process && result == CUDA_SUCCESS)
        life_note_module();
    host_state_restore(host);
    return result;
}

static CUresult explain(const struct load_call *call, CUresult result)
{
    if (is_want_of_code(result))
        no_code_in_source(&(struct failed_call){call->name, result, .loads = true}, call->source, call->from_file);
    return result;
}

static CUresult load(const struct load_call *call)
{
    const struct process *process = process_if_started();
    void *values[MOST_SAVED_VALUES];

    if (loading || !call->handle || !call->source)
        return load_call_forward(call, NULL);
    if (!process || !process->passive || call->count > MOST_SAVED_VALUES || call->from_file)
        return explain(call, load_with_care(call, NULL));

    /* The driver overwrites them, and a retry needs them as they were. */
    for (unsigned i = 0; call->values && i < call->count; i++)
        values[i] = call->values[i];

    const CUresult result = load_call_forward(call, NULL);
    if (result != CUDA_SUCCESS)
        return result == CUDA_ERROR_NOT_FOUND ? load_with_care(call, values) : explain(call, result);
    origin_note_image(*(void **)call->handle, call->source);
    return result;
}

CUresult on_module_file(HANDLER(MODULE_FILE))
{
    return load(&(struct load_call){"cuModuleLoad", route.next, LOAD_MODULE, module, path, true,
                                    .next_for_data = hook_next(HOOK_cuModuleLoadData)});
}

CUresult on_module_data(HANDLER(MODULE_DATA))
{
    return load(&(struct load_call){"cuModuleLoadData", route.next, LOAD_MODULE, module, image, .from_file = false});
}

CUresult on_module_fatbin(HANDLER(MODULE_DATA))
{
    return load(
        &(struct load_call){"cuModuleLoadFatBinary", route.next, LOAD_MODULE, module, image, .from_file = false});
}

CUresult on_module_data_ex(HANDLER(MODULE_DATA_EX))
{
    return load(&(struct load_call){"cuModuleLoadDataEx", route.next, LOAD_MODULE_EX, module, image, false, NULL,
                                    options, values, .count = count});
}

CUresult on_library_data(HANDLER(LIBRARY_DATA))
{
    return load(&(struct load_call){"cuLibraryLoadData", route.next, LOAD_LIBRARY, library, image, false, NULL, options,
                                    values, count, library_options, library_values, library_count});
}

CUresult on_library_file(HANDLER(LIBRARY_FILE))
{
    return load(&(struct load_call){"cuLibraryLoadFromFile", route.next, LOAD_LIBRARY, library, path, true,
                                    hook_next(HOOK_cuLibraryLoadData), options, values, count, library_options,
                                    library_values, library_count});
}

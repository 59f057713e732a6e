/* The six load hooks, and the short way through them when nothing is configured. */
#include "hooks/hooks.h"
#include "load/load.h"
#include "registry/explain.h"
#include "report/log.h"

#define MOST_SAVED_VALUES 32u

/* Another preload can lead a call through our wrappers a second time. */
static _Thread_local bool loading __attribute__((tls_model("initial-exec")));

CUresult load_forward(const struct load_call *call, const void *image)
{
    void *next = call->next;

    if (image && call->from_file &&
        !(next = hook_next(call->form == LOAD_LIBRARY ? HOOK_cuLibraryLoadData : HOOK_cuModuleLoadData)))
        return CUDA_ERROR_NOT_SUPPORTED;
    image = image ? image : call->source;
    if (call->form == LOAD_MODULE)
        return ((CUresult(*)(MODULE_DATA(DECLARED)))next)(call->handle, image);
    if (call->form == LOAD_MODULE_EX)
        return ((CUresult(*)(MODULE_DATA_EX(DECLARED)))next)(call->handle, image, call->count, call->options,
                                                             call->values);
    return ((CUresult(*)(LIBRARY_DATA(DECLARED)))next)(call->handle, image, call->options, call->values, call->count,
                                                       call->library_options, call->library_values,
                                                       call->library_count);
}

bool load_image_is_preserved(const struct load_call *call)
{
    for (unsigned i = 0; call->library_options && call->library_values && i < call->library_count; i++)
        if (call->library_options[i] == CU_LIBRARY_BINARY_IS_PRESERVED)
            return call->library_values[i] != NULL;
    return false;
}

__attribute__((noinline)) static CUresult load_with_care(const struct load_call *call, void *const *failed_values)
{
    const struct host_state host = host_state_save();
    const struct process *process = process_start();
    CUresult result;

    loading = true;
    if (process) {
        result = load_through_rules(process, call, failed_values);
    } else {
        say(LOG_ERROR, "the configuration cannot be read, so the program's own code is loaded: out of memory");
        result = load_forward(call, NULL);
    }
    loading = false;
    host_state_restore(host);
    return result;
}

static CUresult load(const struct load_call *call)
{
    const struct process *process = process_if_started();
    void *values[MOST_SAVED_VALUES];

    if (loading || !call->handle || !call->source)
        return load_forward(call, NULL);
    if (!process || !process->passive || call->count > MOST_SAVED_VALUES || call->from_file)
        return load_with_care(call, NULL);

    /* The driver overwrites them, and a retry needs them as they were. */
    for (unsigned i = 0; call->values && i < call->count; i++)
        values[i] = call->values[i];

    const CUresult result = load_forward(call, NULL);
    if (result == CUDA_SUCCESS)
        explain_note_image(*(void **)call->handle, call->source);
    return result == CUDA_ERROR_NOT_FOUND ? load_with_care(call, values) : result;
}

CUresult on_module_file(HANDLER(MODULE_FILE))
{
    return load(&(struct load_call){"cuModuleLoad", next, LOAD_MODULE, module, path, .from_file = true});
}

CUresult on_module_data(HANDLER(MODULE_DATA))
{
    return load(&(struct load_call){"cuModuleLoadData", next, LOAD_MODULE, module, image, .from_file = false});
}

CUresult on_module_fatbin(HANDLER(MODULE_DATA))
{
    return load(&(struct load_call){"cuModuleLoadFatBinary", next, LOAD_MODULE, module, image, .from_file = false});
}

CUresult on_module_data_ex(HANDLER(MODULE_DATA_EX))
{
    return load(&(struct load_call){"cuModuleLoadDataEx", next, LOAD_MODULE_EX, module, image, false, options, values,
                                    .count = count});
}

CUresult on_library_data(HANDLER(LIBRARY_DATA))
{
    return load(&(struct load_call){"cuLibraryLoadData", next, LOAD_LIBRARY, library, image, false, options, values,
                                    count, library_options, library_values, library_count});
}

CUresult on_library_file(HANDLER(LIBRARY_FILE))
{
    return load(&(struct load_call){"cuLibraryLoadFromFile", next, LOAD_LIBRARY, library, path, true, options, values,
                                    count, library_options, library_values, library_count});
}

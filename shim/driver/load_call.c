#include "driver/load_call.h"

#include "driver/driver.h"
#include "driver/signatures.h"

CUresult load_call_forward(const struct load_call *call, const void *image)
{
    void *next = image && call->from_file ? call->next_for_data : call->next;

    if (!next)
        return CUDA_ERROR_NOT_SUPPORTED;
    image = image ? image : call->source;
    /* Not CALL_AS(): the writer loads second modules this way, under its lock. */
    if (call->form == LOAD_MODULE)
        return ((CUresult(*)(MODULE_DATA(DECLARED)))next)(call->handle, image);
    if (call->form == LOAD_MODULE_EX)
        return CALL_AS(MODULE_DATA_EX, next)(call->handle, image, call->count, call->options, call->values);
    return CALL_AS(LIBRARY_DATA, next)(call->handle, image, call->options, call->values, call->count,
                                       call->library_options, call->library_values, call->library_count);
}

CUresult load_call_undo(const struct load_call *call)
{
    void *handle = *(void **)call->handle;

    *(void **)call->handle = NULL;
    return call->form == LOAD_LIBRARY ? DRIVER(cuLibraryUnload)(handle) : DRIVER(cuModuleUnload)(handle);
}

bool load_call_preserves_image(const struct load_call *call)
{
    for (unsigned i = 0; call->library_options && call->library_values && i < call->library_count; i++)
        if (call->library_options[i] == CU_LIBRARY_BINARY_IS_PRESERVED)
            return call->library_values[i] != NULL;
    return false;
}

/* A program's own use of the driver's linker. It is hooked only to tell of input that has no code for the device. */
#include "hooks/hooks.h"
#include "registry/no_code.h"

static CUresult explain(const char *name, CUresult result, CUjitInputType type, const void *source, bool is_path)
{
    const struct failed_call call = {name, result, .loads = true};

    /* Without a word, the linker leaves out a fatbin that has nothing for the device. Its kernels are then not found.
     */
    if (is_want_of_code(result) || (result == CUDA_SUCCESS && type == CU_JIT_INPUT_FATBINARY))
        no_code_in_source(&call, source, is_path);
    return result;
}

CUresult on_link_data(HANDLER(LINK_DATA))
{
    return explain("cuLinkAddData", FORWARD(LINK_DATA), type, image, false);
}

CUresult on_link_file(HANDLER(LINK_FILE))
{
    return explain("cuLinkAddFile", FORWARD(LINK_FILE), type, path, true);
}

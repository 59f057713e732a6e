/* A program's own use of the driver's linker. It is hooked only to tell of input that has no code for the device. */
#include "hooks/hooks.h"
#include "registry/no_code.h"

CUresult on_link_data(HANDLER(LINK_DATA))
{
    const CUresult result = FORWARD(LINK_DATA);

    if (is_want_of_code(result))
        no_code_in_source(&(struct failed_call){"cuLinkAddData", result, .loads = true}, image, false);
    return result;
}

CUresult on_link_file(HANDLER(LINK_FILE))
{
    const CUresult result = FORWARD(LINK_FILE);

    if (is_want_of_code(result))
        no_code_in_source(&(struct failed_call){"cuLinkAddFile", result, .loads = true}, path, true);
    return result;
}

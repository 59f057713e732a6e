/* The hooks that end modules and contexts. */
#include "life/endings.h"
#include "driver/driver.h"
#include "hooks/hooks.h"
#include "registry/contexts.h"

CUresult on_module_unload(HANDLER(MODULE))
{
    struct module *record = module_begin_ending(module);
    const CUresult result = FORWARD(MODULE);

    module_end(record, result == CUDA_SUCCESS);
    return result;
}

CUresult on_library_unload(HANDLER(LIBRARY))
{
    struct module *record = module_begin_ending(library);
    const CUresult result = FORWARD(LIBRARY);

    module_end(record, result == CUDA_SUCCESS);
    return result;
}

CUresult on_context_destroy(HANDLER(CONTEXT))
{
    struct context *withdrawn = context_begin_ending(context);
    const CUresult result = FORWARD(CONTEXT);

    context_end(withdrawn, result == CUDA_SUCCESS ? CONTEXT_DESTROYED : CONTEXT_SURVIVES);
    return result;
}

/* It must be current to be detached, and stays so unless that was its last use. */
CUresult on_context_detach(HANDLER(CONTEXT))
{
    struct context *withdrawn = context_begin_ending(context);
    const CUresult result = FORWARD(CONTEXT);

    if (withdrawn)
        context_end(withdrawn, result == CUDA_SUCCESS && driver_current_context() != context ? CONTEXT_DESTROYED
                                                                                             : CONTEXT_SURVIVES);
    return result;
}

/* Its modules may live on in the primary context. */
CUresult on_green_destroy(HANDLER(GREEN_CONTEXT))
{
    CUcontext context;
    struct context *withdrawn = contexts_exist() && green && DRIVER(cuCtxFromGreenCtx)(&context, green) == CUDA_SUCCESS
                                    ? context_begin_ending(context)
                                    : NULL;
    const CUresult result = FORWARD(GREEN_CONTEXT);

    context_end(withdrawn, result == CUDA_SUCCESS ? CONTEXT_ABANDONED : CONTEXT_SURVIVES);
    return result;
}

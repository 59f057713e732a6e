#include "driver/launch_call.h"

#include "driver/signatures.h"

#define MOST_ATTRIBUTES 32u /* more than there are kinds */

bool launch_has_attribute(const struct launch_call *call, CUlaunchAttributeID id)
{
    for (unsigned i = 0; call->config && call->config->attrs && i < call->config->numAttrs; i++)
        if (call->config->attrs[i].id == id && call->config->attrs[i].value.cooperative) /* the union's first int */
            return true;
    return false;
}

CUresult launch_call_forward(const struct launch_call *call, CUfunction function)
{
    const uint32_t *grid = call->shape.grid, *block = call->shape.block;

    if (call->form == LAUNCH_CONFIGURED)
        return CALL_AS(LAUNCH_EX, call->next)(call->config, function, call->parameters, call->extra);
    if (call->form == LAUNCH_COOPERATIVE)
        return CALL_AS(COOPERATIVE, call->next)(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                call->shape.dynamic_shared, call->given_stream, call->parameters);
    return CALL_AS(LAUNCH, call->next)(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                       call->shape.dynamic_shared, call->given_stream, call->parameters, call->extra);
}

CUresult launch_call_forward_in_order(const struct launch_call *call, CUfunction function)
{
    if (!launch_may_overlap(call))
        return launch_call_forward(call, function);

    CUlaunchAttribute others[MOST_ATTRIBUTES];
    CUlaunchConfig config = *call->config;
    config.attrs = others;
    config.numAttrs = 0;
    for (const CUlaunchAttribute *a = call->config->attrs; a < call->config->attrs + call->config->numAttrs; a++) {
        if (a->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION || a->id == CU_LAUNCH_ATTRIBUTE_IGNORE)
            continue;
        if (config.numAttrs == MOST_ATTRIBUTES)
            return CUDA_ERROR_NOT_SUPPORTED;
        others[config.numAttrs++] = *a;
    }
    return CALL_AS(LAUNCH_EX, call->next)(&config, function, call->parameters, call->extra);
}

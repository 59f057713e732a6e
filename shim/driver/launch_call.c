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

struct launch_needs launch_call_needs(const struct launch_call *call)
{
    struct launch_needs needs = {call->shape,
                                 .cooperative = call->form == LAUNCH_COOPERATIVE ||
                                                launch_has_attribute(call, CU_LAUNCH_ATTRIBUTE_COOPERATIVE)};

    for (unsigned i = 0; call->config && call->config->attrs && i < call->config->numAttrs; i++)
        if (call->config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            memcpy(needs.cluster, &call->config->attrs[i].value.clusterDim, sizeof needs.cluster);
    return needs;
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

static CUresult forward_in_order(const struct launch_call *call, CUlaunchConfig config, CUfunction function)
{
    CUlaunchAttribute others[MOST_ATTRIBUTES];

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

CUlaunchConfig launch_config_of(const struct launch_shape *shape)
{
    return (CUlaunchConfig){shape->grid[0],
                            shape->grid[1],
                            shape->grid[2],
                            shape->block[0],
                            shape->block[1],
                            shape->block[2],
                            .sharedMemBytes = shape->dynamic_shared};
}

CUresult launch_call_forward_as(const struct launch_call *call, CUfunction function, const struct launch_shape *shape,
                                bool in_order)
{
    struct launch_call changed = *call;
    CUlaunchConfig config = launch_config_of(shape);

    changed.shape = *shape;
    if (call->config) {
        config.hStream = call->config->hStream;
        config.attrs = call->config->attrs;
        config.numAttrs = call->config->numAttrs;
        changed.config = &config;
    }
    return in_order && launch_may_overlap(call) ? forward_in_order(call, config, function)
                                                : launch_call_forward(&changed, function);
}

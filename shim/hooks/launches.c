/* The launch hooks. */
#include "hooks/hooks.h"
#include "launch/launch.h"

#define SHAPE_AND_STREAM                                                               \
    {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared}, function, stream, \
        stream_named(stream, route.per_thread)

CUresult on_launch(HANDLER(LAUNCH))
{
    return launch_kernel(&(struct launch_call){route.next, LAUNCH_PLAIN, SHAPE_AND_STREAM, parameters, extra, NULL});
}

CUresult on_cooperative(HANDLER(COOPERATIVE))
{
    return launch_kernel(
        &(struct launch_call){route.next, LAUNCH_COOPERATIVE, SHAPE_AND_STREAM, parameters, NULL, NULL});
}

CUresult on_launch_ex(HANDLER(LAUNCH_EX))
{
    if (!config)
        return FORWARD(LAUNCH_EX);

    const struct launch_shape shape = {{config->gridDimX, config->gridDimY, config->gridDimZ},
                                       {config->blockDimX, config->blockDimY, config->blockDimZ},
                                       config->sharedMemBytes};
    return launch_kernel(&(struct launch_call){route.next, LAUNCH_CONFIGURED, shape, function, config->hStream,
                                               stream_named(config->hStream, route.per_thread), parameters, extra,
                                               config});
}

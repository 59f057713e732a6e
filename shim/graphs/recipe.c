#include "graphs/recipe.h"

#include "driver/driver.h"
#include "swap/fitness.h"

const struct choice *recipe_choice(const struct recipe *recipe, const struct graph_node *node)
{
    for (size_t i = 0; node->handle && i < recipe->choices.count; i++)
        if (recipe->choices.items[i].image->kernel == node->handle->kernel)
            return &recipe->choices.items[i];
    return NULL;
}

bool node_read_launch(const struct graph_node *node, CUDA_KERNEL_NODE_PARAMS_v2 *p, struct launch_needs *needs,
                      struct error *err)
{
    CUkernelNodeAttrValue cooperative = {0}, cluster = {0};
    CUresult result = DRIVER(cuGraphKernelNodeGetParams_v2)(node->mirror, p);

    if (result == CUDA_SUCCESS)
        result = DRIVER(cuGraphKernelNodeGetAttribute)(node->mirror, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &cooperative);
    if (result == CUDA_SUCCESS)
        result = DRIVER(cuGraphKernelNodeGetAttribute)(node->mirror, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster);
    *needs = (struct launch_needs){
        node->shape, {cluster.clusterDim.x, cluster.clusterDim.y, cluster.clusterDim.z}, cooperative.cooperative != 0};
    return driver_accepts(result, "a question about a kernel node", err);
}

bool recipe_replace(const struct graph_node *node, struct second_image *image, struct second_module *second,
                    CUDA_KERNEL_NODE_PARAMS_v2 *p, struct error *err)
{
    struct launch_needs needs;
    struct launch_shape shape;
    int limit;

    if (!node_read_launch(node, p, &needs, err))
        return false;
    if (!second_module_fits(second, image, node->handle, &needs, &shape))
        return failed_for_now(err, "a replacement does not fit its node");
    /* The program may have lowered its limit since it made the node. */
    if (shape.dynamic_shared &&
        DRIVER(cuFuncGetAttribute)(&limit, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, second->function) ==
            CUDA_SUCCESS &&
        (uint32_t)limit < shape.dynamic_shared &&
        !driver_accepts(DRIVER(cuFuncSetAttribute)(second->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                   (int)shape.dynamic_shared),
                        "a node's shared size", err))
        return false;
    *p = (CUDA_KERNEL_NODE_PARAMS_v2){second->function, shape.grid[0],  shape.grid[1],  shape.grid[2],
                                      shape.block[0],   shape.block[1], shape.block[2], shape.dynamic_shared,
                                      p->kernelParams,  p->extra,       NULL,           p->ctx};
    return true;
}

#include "graphs/in_place.h"

#include "driver/driver.h"

static bool set_node(struct executable *executable, size_t position, const struct choice *choice, struct error *err)
{
    struct graph_node *node = &executable->nodes[position];
    CUDA_KERNEL_NODE_PARAMS_v2 parameters = {0};

    if (!executable->source)
        return refuse(err, "%s, and the program has destroyed the graph that it was made from", executable->obstacle);
    if (choice ? !recipe_replace(node, choice->image, choice->second, &parameters, err)
               : !driver_accepts(DRIVER(cuGraphKernelNodeGetParams_v2)(node->mirror, &parameters),
                                 "a question about a kernel node", err))
        return false;
    if (!driver_accepts(DRIVER(cuGraphExecKernelNodeSetParams_v2)(
                            executable->handle, executable->source_outline.nodes.items[position].node, &parameters),
                        "the change of a node", err))
        return false;
    second_image_release(node->applied);
    if ((node->applied = choice ? choice->image : NULL))
        node->applied->references++;
    return true;
}

bool set_in_place(struct executable *executable, const struct recipe *recipe, struct error *err)
{
    bool copies = false;

    for (size_t i = 0; i < executable->node_count; i++) {
        const struct choice *choice = recipe_choice(recipe, &executable->nodes[i]);

        if (choice && choice->second->constants.count) {
            copies = true;
            choice = NULL;
        }
        if ((choice ? choice->image : NULL) != executable->nodes[i].applied && !set_node(executable, i, choice, err))
            return false;
    }
    return !copies || refuse(err, "%s, so no node can be added to copy __constant__ data", executable->obstacle);
}

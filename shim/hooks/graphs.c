/* The hooks of executable graphs. */
#include "graphs/graphs.h"
#include "driver/driver.h"
#include "driver/stream.h"
#include "hooks/hooks.h"
#include "launch/graph_launch.h"

static CUresult note_instantiation(CUresult result, const CUgraphExec *executable, CUgraph graph,
                                   unsigned long long flags)
{
    if (result == CUDA_SUCCESS)
        graphs_note_instantiation(*executable, graph, flags);
    return result;
}

CUresult on_instantiate_v1(HANDLER(INSTANTIATE_V1))
{
    return note_instantiation(FORWARD(INSTANTIATE_V1), executable, graph, 0);
}

CUresult on_instantiate_flags(HANDLER(INSTANTIATE_FLAGS))
{
    return note_instantiation(FORWARD(INSTANTIATE_FLAGS), executable, graph, flags);
}

CUresult on_instantiate_params(HANDLER(INSTANTIATE_PARAMS))
{
    const unsigned long long flags = parameters ? parameters->flags : 0;

    return note_instantiation(FORWARD(INSTANTIATE_PARAMS), executable, graph, flags);
}

CUresult on_graph_launch(HANDLER(GRAPH_LAUNCH))
{
    return launch_graph(
        &(struct graph_launch_call){route.next, executable, stream, stream_named(stream, route.per_thread)});
}

CUresult on_executable_destroy(HANDLER(EXECUTABLE))
{
    graphs_end_executable(executable);
    return FORWARD(EXECUTABLE);
}

CUresult on_graph_destroy(HANDLER(GRAPH))
{
    graphs_end_source(graph);
    return FORWARD(GRAPH);
}

CUresult on_node_destroy(HANDLER(NODE))
{
    graphs_end_source(node);
    return FORWARD(NODE);
}

static CUresult note_update(CUresult result, CUgraphExec executable, CUgraph graph)
{
    if (result == CUDA_SUCCESS)
        graphs_note_update(executable, graph);
    return result;
}

CUresult on_update_v1(HANDLER(UPDATE_V1))
{
    return note_update(FORWARD(UPDATE_V1), executable, graph);
}

CUresult on_update_v2(HANDLER(UPDATE_V2))
{
    return note_update(FORWARD(UPDATE_V2), executable, graph);
}

CUresult on_set_enabled(HANDLER(SET_ENABLED))
{
    const CUresult result = FORWARD(SET_ENABLED);

    if (result == CUDA_SUCCESS)
        graphs_note_enabled(executable, node, enabled);
    return result;
}

static CUresult set_child(CUgraphNode node, const void *graph)
{
    return DRIVER(cuGraphNodeSetParams)(node,
                                        &(CUgraphNodeParams){CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = (CUgraph)graph});
}

/* Each setter on the executable has a namesake for a graph, which repeats it on the mirror. */
#define DEFINE_SETTER(handler, SIGNATURE, namesake, argument)               \
    static CUresult repeat_##handler(CUgraphNode mirror, const void *given) \
    {                                                                       \
        return namesake(mirror, (void *)given);                             \
    }                                                                       \
    CUresult handler(HANDLER(SIGNATURE))                                    \
    {                                                                       \
        const CUresult result = FORWARD(SIGNATURE);                         \
        if (result == CUDA_SUCCESS)                                         \
            graphs_note_set(executable, node, repeat_##handler, argument);  \
        return result;                                                      \
    }

DEFINE_SETTER(on_set_node, SET_NODE, DRIVER(cuGraphNodeSetParams), parameters)
DEFINE_SETTER(on_set_kernel_v1, SET_KERNEL_V1, DRIVER(cuGraphKernelNodeSetParams), parameters)
DEFINE_SETTER(on_set_kernel_v2, SET_KERNEL_V2, DRIVER(cuGraphKernelNodeSetParams_v2), parameters)
DEFINE_SETTER(on_set_copy, SET_COPY, DRIVER(cuGraphMemcpyNodeSetParams), parameters)
DEFINE_SETTER(on_set_fill, SET_FILL, DRIVER(cuGraphMemsetNodeSetParams), parameters)
DEFINE_SETTER(on_set_host, SET_HOST, DRIVER(cuGraphHostNodeSetParams), parameters)
DEFINE_SETTER(on_set_child, SET_CHILD, set_child, graph)
DEFINE_SETTER(on_set_record, SET_EVENT, DRIVER(cuGraphEventRecordNodeSetEvent), event)
DEFINE_SETTER(on_set_wait, SET_EVENT, DRIVER(cuGraphEventWaitNodeSetEvent), event)
DEFINE_SETTER(on_set_signals, SET_SIGNALS, DRIVER(cuGraphExternalSemaphoresSignalNodeSetParams), parameters)
DEFINE_SETTER(on_set_waits, SET_WAITS, DRIVER(cuGraphExternalSemaphoresWaitNodeSetParams), parameters)
DEFINE_SETTER(on_set_operations, SET_OPERATIONS, DRIVER(cuGraphBatchMemOpNodeSetParams), parameters)

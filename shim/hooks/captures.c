/* The hooks that begin and end stream captures, and that add kernels to graphs. */
#include "registry/captures.h"
#include "driver/stream.h"
#include "graphs/graphs.h"
#include "hooks/hooks.h"
#include "host/guest.h"
#include "host/process.h"
#include "registry/adopt.h"

/* After the call: until it returns, the program cannot know that its launches are captured. */
static CUresult note_begin(CUresult result, CUstream stream)
{
    const struct process *process = process_if_started();

    /* The first load may come during the capture. */
    if (result == CUDA_SUCCESS && (!process || process->watches_launches)) {
        const struct host_state host = host_state_save();

        capture_note_begin(stream);
        host_state_restore(host);
    }
    return result;
}

CUresult on_begin_capture_v1(HANDLER(STREAM))
{
    return note_begin(FORWARD(STREAM), stream_named(stream, route.per_thread));
}

CUresult on_begin_capture(HANDLER(BEGIN_CAPTURE))
{
    return note_begin(FORWARD(BEGIN_CAPTURE), stream_named(stream, route.per_thread));
}

CUresult on_capture_to_graph(HANDLER(CAPTURE_TO_GRAPH))
{
    return note_begin(FORWARD(CAPTURE_TO_GRAPH), stream_named(stream, route.per_thread));
}

CUresult on_end_capture(HANDLER(END_CAPTURE))
{
    const CUresult result = FORWARD(END_CAPTURE);

    if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
        result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        capture_note_end(stream_named(stream, route.per_thread));
    return result;
}

CUresult on_stream_destroy(HANDLER(STREAM))
{
    if (!stream_is_default(stream))
        capture_note_end(stream);
    return FORWARD(STREAM);
}

static CUresult note_node(CUresult result, const void *function)
{
    const struct handle *handle = result == CUDA_SUCCESS && launches_are_watched() ? kernel_handle(function) : NULL;

    if (handle)
        graphs_note_kernel(handle->kernel);
    return result;
}

CUresult on_kernel_node_v1(HANDLER(KERNEL_NODE_V1))
{
    return note_node(FORWARD(KERNEL_NODE_V1), parameters ? parameters->func : NULL);
}

CUresult on_kernel_node_v2(HANDLER(KERNEL_NODE_V2))
{
    return note_node(FORWARD(KERNEL_NODE_V2), !parameters        ? NULL
                                              : parameters->func ? (void *)parameters->func
                                                                 : parameters->kern);
}

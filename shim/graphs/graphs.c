#include "graphs/graphs.h"

#include "hooks/hooks.h"
#include "launch/launch.h"
#include "registry/adopt.h"
#include "report/log.h"
#include "swap/variants.h"
#include "timing/measures.h"

_Atomic int open_captures;

void graphs_warn(const struct kernel *kernel)
{
    const struct variant *variant = kernel->variant;

    if (variant && kernel->in_graph)
        say_once(
            LOG_WARN,
            "%s: %s runs inside a CUDA graph, where it is neither swapped nor timed; turn the program's graphs off, "
            "or start it again without `ab`, which applies the file at load",
            variant->outcome.file, kernel->name);
}

void graphs_note_kernel(struct kernel *kernel)
{
    if (atomic_exchange(&kernel->in_graph, true))
        return;
    graphs_warn(kernel);
    measures_note_graph(kernel);
}

/* Launches are watched during a capture even with nothing to swap yet, to know later why a swap does nothing. */
static void count_capture(int change)
{
    open_captures += change;
    launches_watch(change);
}

static CUresult keep_if_begun(CUresult result)
{
    if (result != CUDA_SUCCESS)
        count_capture(-1);
    return result;
}

CUresult on_begin_capture(HANDLER(BEGIN_CAPTURE))
{
    count_capture(+1);
    return keep_if_begun(FORWARD(BEGIN_CAPTURE));
}

CUresult on_capture_to_graph(HANDLER(CAPTURE_TO_GRAPH))
{
    count_capture(+1);
    return keep_if_begun(FORWARD(CAPTURE_TO_GRAPH));
}

CUresult on_end_capture(HANDLER(END_CAPTURE))
{
    const CUresult result = FORWARD(END_CAPTURE);
    const bool ended = result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
                       result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED;

    if (ended && graphs_capturing())
        count_capture(-1);
    return result;
}

static CUresult note_node(CUresult result, const void *function)
{
    const struct handle *handle = result == CUDA_SUCCESS ? kernel_handle(function) : NULL;

    if (handle) {
        const struct host_state host = host_state_save();

        graphs_note_kernel(handle->kernel);
        host_state_restore(host);
    }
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

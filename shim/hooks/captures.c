/* The hooks that begin and end stream captures. */
#include "registry/captures.h"
#include "driver/stream.h"
#include "hooks/hooks.h"
#include "host/guest.h"
#include "host/process.h"

/* After the call: until it returns, the program cannot know that its launches are captured. */
static CUresult note_begin(CUresult result, CUstream stream)
{
    const struct process *process = process_if_started();

    /* The first load may come during the capture. */
    if (result == CUDA_SUCCESS && (!process || !process->passive)) {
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
    streams_destroyed++;
    return FORWARD(STREAM);
}

#include "driver/stream.h"

#include "driver/driver.h"

_Atomic unsigned streams_destroyed;

CUcontext stream_context(CUstream stream)
{
    CUcontext context = NULL;

    if (stream_is_default(stream))
        return driver_current_context();
    return DRIVER(cuStreamGetCtx)(stream, &context) == CUDA_SUCCESS ? context : NULL;
}

bool stream_is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;

    return DRIVER(cuStreamIsCapturing)(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

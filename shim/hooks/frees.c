/* The hooks on the calls that take memory away, which must not happen under a recording's copy. */
#include "hooks/hooks.h"
#include "host/process.h"
#include "record/allocations.h"

#define DEFINE_HANDLER(handler, SIGNATURE)                           \
    CUresult handler(HANDLER(SIGNATURE))                             \
    {                                                                \
        if (!process_if_started() || !process_if_started()->records) \
            return FORWARD(SIGNATURE);                               \
        allocations_begin_free();                                    \
        const CUresult result = FORWARD(SIGNATURE);                  \
        allocations_end_free();                                      \
        return result;                                               \
    }

DEFINE_HANDLER(on_free, DEVICE_MEMORY)
DEFINE_HANDLER(on_free_in_order, FREE_IN_ORDER)
DEFINE_HANDLER(on_free_host, HOST_MEMORY)
DEFINE_HANDLER(on_unmap, UNMAP)

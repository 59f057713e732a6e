#include "timing/traffic.h"

#include "driver/driver.h"
#include "host/handle_table.h"

#define CELLS 1024u

/* The low half counts the launches that are under way, and the high half those that have begun. */
#define ONE_BEGUN (UINT64_C(1) << 32)

struct passage traffic_enter(CUstream stream)
{
    static _Atomic uint64_t cells[CELLS];
    const uintptr_t key =
        stream_identity(stream) + (stream_is_default(stream) ? (uintptr_t)driver_current_context() : 0);
    _Atomic uint64_t *cell = &cells[handle_hash((void *)key) % CELLS];

    return (struct passage){cell, atomic_fetch_add(cell, ONE_BEGUN + 1) + ONE_BEGUN + 1};
}

void traffic_leave(struct passage passage)
{
    --*passage.cell;
}

bool traffic_was_alone(struct passage passage)
{
    return (uint32_t)passage.seen == 1 && *passage.cell == passage.seen;
}

/*
 * Does, when the driver starts, all that needs the dynamic loader's lock. In a load or a launch it is too late: the
 * runtime holds a lock of its own there, which a library's constructor takes while it holds the loader's.
 */
#include "driver/driver.h"
#include "hooks/hooks.h"
#include "host/guest.h"
#include "host/libelf_loader.h"
#include "host/objects.h"
#include "host/process.h"
#include "jit/compiler.h"
#include "life/life.h"

static void open_what_loads_need(void)
{
    struct error told_at_first_need;

    life_guard_forks();
    driver_note_start();
    objects_prepare();
    for (enum hook_id id = 0; id < HOOK_COUNT; id++) {
        hook_next(id);
        hook_export(id);
    }
    if (process_would_be_passive())
        return;
    libelf_open(&told_at_first_need);
    jit_open(&told_at_first_need);
}

CUresult on_init(HANDLER(INIT))
{
    static atomic_bool done;
    const CUresult result = FORWARD(INIT);

    if (result == CUDA_SUCCESS && !done) {
        const struct host_state host = host_state_save();

        open_what_loads_need();
        done = true;
        host_state_restore(host);
    }
    return result;
}

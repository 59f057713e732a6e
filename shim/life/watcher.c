#include "life/watcher.h"

#include "base/thread.h"
#include "jit/compiler.h"
#include "replacements/store.h"
#include "report/log.h"
#include "swap/live.h"
#include "timing/measures.h"
#include "timing/timers.h"

#include <stdlib.h>
#include <time.h>

#define PERIOD_NS 20000000
#define NAP_NS 1000000
#define LONGEST_WAIT_AT_EXIT 2000 /* naps, apart from those in the compiler */

static atomic_bool started, stopping, working, has_new_module;

static void look(uint64_t *fingerprint)
{
    bool searched;
    struct snapshot *snapshot = store_current(process_if_started(), false, &searched);

    if (snapshot && (atomic_exchange(&has_new_module, false) || snapshot->fingerprint != *fingerprint)) {
        live_update(snapshot);
        *fingerprint = snapshot->fingerprint;
    }
    snapshot_release(snapshot);
    timers_collect_all();
    measures_report(false);
}

static void *watch(void *unused)
{
    uint64_t fingerprint = 0;

    jit_cancel_when(&stopping);
    for (;;) {
        nanosleep(&(struct timespec){0, PERIOD_NS}, NULL);
        working = true;
        if (stopping)
            break;
        look(&fingerprint);
        working = false;
    }
    working = false;
    return unused;
}

void watcher_start(void)
{
    pthread_t thread;

    has_new_module = true;
    if (atomic_exchange(&started, true))
        return;
    if (!thread_start(&thread, watch, NULL)) {
        say_once(LOG_ERROR, "changes will not reach loaded kernels: no thread can be started");
        started = false;
        return;
    }
    pthread_setname_np(thread, "cubinshim");
    pthread_detach(thread);
    /* Registered after the driver's own handler, so it runs before the driver shuts down. */
    atexit(watcher_stop);
}

void watcher_stop(void)
{
    stopping = true;
    for (int naps = 0; working && naps < LONGEST_WAIT_AT_EXIT; naps += !jit_users)
        nanosleep(&(struct timespec){0, NAP_NS}, NULL);
}

void watcher_forget(void)
{
    started = working = false;
    jit_users = 0;
}

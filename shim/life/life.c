#include "life/life.h"

#include "graphs/counts.h"
#include "graphs/executables.h"
#include "host/guest.h"
#include "host/lock.h"
#include "life/workers.h"
#include "record/recording.h"
#include "registry/contexts.h"
#include "registry/modules.h"
#include "replacements/bypass.h"
#include "replacements/misses.h"
#include "replacements/seen.h"
#include "report/dump.h"
#include "report/events.h"
#include "swap/second_module.h"
#include "swap/ties.h"
#include "timing/reports.h"
#include "timing/timers.h"

#include <pthread.h>
#include <unistd.h>

/* A forked child that loads nothing leaves the report to its parent. */
static _Atomic pid_t reporting_pid;

static void resume_in_child(void)
{
    locks_after_fork_in_child();
    reporting_pid = 0;
    workers_forget();
    ties_forget();
    dump_forget();
    recorder_restart();
    timing_reports_restart();
    lock_take(LOCK_REGISTRY);
    modules_forget_holds();
    executables_restart();
    for (struct context *context = contexts_first(); context; context = context->next) {
        context->holds = 0;
        second_modules_stop_loading(context);
        timers_free(context);
    }
    lock_take(LOCK_TIMING);
    measures_restart();
    lock_drop(LOCK_TIMING);
    lock_drop(LOCK_REGISTRY);
}

static void register_fork_handlers(void)
{
    pthread_atfork(locks_before_fork, locks_after_fork, resume_in_child);
}

/* Not at start: an allocator's handlers must be the older ones, since we allocate under our locks. */
void life_guard_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, register_fork_handlers);
}

const struct process *life_begin_load(struct error *err)
{
    const struct process *process = process_settings(err);

    life_guard_forks();
    /* A fork clears it, so the system is not asked at every load. */
    if (process && !process->passive && !reporting_pid && atomic_exchange(&reporting_pid, getpid()) != getpid())
        event_start(process);
    return process;
}

void life_note_module(void)
{
    workers_start(process_if_started());
}

static void report(void)
{
    graphs_count_launches();
    timing_report_final();
    recorder_report();
    misses_report();
    events_finish();
}

static void collect_and_report(void)
{
    timers_collect_everywhere();
    report();
}

static bool claim_report(void)
{
    pid_t pid = reporting_pid ? getpid() : 0;

    return pid && atomic_compare_exchange_strong(&reporting_pid, &pid, 0);
}

/* The interrupted code may hold the allocator's lock or ours, so a signal handler only waits for another thread. */
void life_end_abruptly(void)
{
    if (!claim_report())
        return;

    const struct host_state host = host_state_save();
    if (!workers_run_last(collect_and_report) && !may_be_in_signal_handler())
        report();
    host_state_restore(host);
}

__attribute__((destructor)) static void finish(void)
{
    const struct host_state host = host_state_save();

    if (claim_report()) {
        workers_stop();
        report();
        misses_report_bypass();
    } else if (!seen_any_load() && bypass_driver_is_loaded()) {
        misses_report_no_loads(process_settings(&(struct error){0}));
    }
    host_state_restore(host);
}

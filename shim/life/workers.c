#include "life/workers.h"

#include "base/clock.h"
#include "base/thread.h"
#include "graphs/counts.h"
#include "jit/compiler.h"
#include "report/log.h"
#include "swap/update.h"
#include "timing/reports.h"
#include "timing/timers.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#define LONGEST_WAIT_NS MILLISECONDS(2000)

struct worker {
    void (*work)(void);
    int64_t period_ns;
    const char *what_is_lost;
    atomic_bool claimed, joinable;
    pthread_t thread;
    sem_t wake; /* a condition variable could not be signalled from a signal handler */
};

static void report(void)
{
    graphs_count_launches();
    timers_collect_everywhere();
    timing_report_progress();
}

static struct worker watcher = {swap_follow_rules, MILLISECONDS(20),
                                .what_is_lost = "changes will not reach loaded kernels"};
static struct worker reporter = {report, MILLISECONDS(400), .what_is_lost = "timings will be reported only at exit"};
static struct worker *const workers[] = {&watcher, &reporter};

static atomic_bool stopping;
static _Atomic unsigned running;
static void (*_Atomic last_work)(void);
static sem_t last_work_done;

static struct timespec time_in(clockid_t clock, int64_t ns)
{
    const int64_t then = clock_ns(clock) + ns;

    return (struct timespec){then / MILLISECONDS(1000), then % MILLISECONDS(1000)};
}

static void wait_on(sem_t *semaphore, int64_t ns)
{
    const struct timespec deadline = time_in(CLOCK_MONOTONIC, ns);

    while (sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline) != 0 && errno == EINTR)
        continue;
}

/*
 * After main() has called pthread_exit, the process ends with its last thread, so ours must not outlive the others. The
 * main thread then stays listed in /proc, but without a link to the executable.
 */
static bool only_ours_are_left(void)
{
    struct stat tasks;
    char unused;

    return readlink("/proc/self/exe", &unused, 1) < 0 && stat("/proc/self/task", &tasks) == 0 &&
           tasks.st_nlink - 2 == running + 1;
}

static void *run(void *argument)
{
    struct worker *worker = argument;

    jit_cancel_when(&stopping);
    for (wait_on(&worker->wake, worker->period_ns); !stopping && !last_work && !only_ours_are_left();
         wait_on(&worker->wake, worker->period_ns))
        worker->work();
    if (worker == &reporter && last_work) {
        last_work();
        sem_post(&last_work_done);
    }
    running--;
    return NULL;
}

static void stop_and_collect(void)
{
    workers_stop();
    timers_collect_everywhere();
}

static void start(struct worker *worker)
{
    if (worker->claimed || stopping || atomic_exchange(&worker->claimed, true))
        return;
    sem_init(&worker->wake, 0, 0);
    running++;
    if (thread_start(&worker->thread, run, worker)) {
        pthread_setname_np(worker->thread, "cubinshim");
        worker->joinable = true;
    } else {
        say_once(LOG_ERROR, "%s: no thread can be started", worker->what_is_lost);
        running--;
        worker->claimed = false;
    }
}

void workers_start(const struct process *process)
{
    static atomic_bool registered;

    /* After the driver's own handler, so that it runs before the driver shuts down. */
    if (process->follows_all && !registered && !atomic_exchange(&registered, true)) {
        sem_init(&last_work_done, 0, 0);
        atexit(stop_and_collect);
    }
    if (process->live)
        start(&watcher);
    if (process->ab || process->profile)
        start(&reporter);
}

/* The compiler's destructors must not run while it does, however long it takes to cancel. */
static void join(struct worker *worker)
{
    struct timespec deadline;

    do
        deadline = time_in(CLOCK_REALTIME, LONGEST_WAIT_NS);
    while (pthread_timedjoin_np(worker->thread, NULL, &deadline) == ETIMEDOUT && jit_users);
}

void workers_stop(void)
{
    stopping = true;
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        if (atomic_exchange(&workers[i]->joinable, false)) {
            sem_post(&workers[i]->wake);
            join(workers[i]);
        }
}

bool workers_run_last(void (*work)(void))
{
    if (!reporter.joinable)
        return false;
    last_work = work;
    sem_post(&reporter.wake);
    wait_on(&last_work_done, LONGEST_WAIT_NS);
    return true;
}

void workers_forget(void)
{
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        workers[i]->claimed = workers[i]->joinable = false;
    running = 0;
    jit_users = 0;
}

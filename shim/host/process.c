#include "host/process.h"

#include "base/buffer.h"
#include "hooks/look_up.h"
#include "life/watcher.h"
#include "registry/registry.h"
#include "replacements/ledger.h"
#include "report/events.h"
#include "report/log.h"
#include "timing/measures.h"
#include "timing/timers.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

const struct process *_Atomic started_process;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char starting_directory[PATH_MAX];
static _Atomic pid_t loading_pid;

void shim_lock(void)
{
    pthread_mutex_lock(&lock);
}

void shim_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

struct host_state host_state_save(void)
{
    struct host_state state = {.error_number = errno};

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state.cancellation);
    return state;
}

void host_state_restore(struct host_state state)
{
    pthread_setcancelstate(state.cancellation, NULL);
    errno = state.error_number;
}

const char *process_path(struct arena *arena, const char *pattern)
{
    struct buffer path = {0};

    for (const char *mark; (mark = strstr(pattern, "%p")); pattern = mark + 2)
        buffer_printf(arena, &path, "%.*s%d", (int)(mark - pattern), pattern, (int)getpid());
    buffer_append(arena, &path, span_of_text(pattern));
    return buffer_text(arena, &path);
}

/* Relative paths mean the directory that the user started the program in, wherever it has gone since. */
__attribute__((constructor)) static void note_start(void)
{
    const int saved = errno;

    if (!starting_directory[0] && !getcwd(starting_directory, sizeof starting_directory))
        strcpy(starting_directory, ".");
    log_note_stderr();
    errno = saved;
}

static void resume_in_child(void)
{
    registry_forget_holds();
    shim_unlock();
    loading_pid = 0;
    watcher_forget();
    timers_forget();
}

static bool read_settings(struct arena *arena, void *context, struct error *err)
{
    struct process **result = context, *process = ARENA_NEW(arena, struct process, 1);
    const struct setting *settings = process->settings.of;

    (void)err;
    if (!starting_directory[0])
        note_start();
    /* secure_getenv() gives a setuid program nothing. */
    process->environment = environment_read(arena, secure_getenv, starting_directory);

    const struct config *config = config_load(arena, &process->environment);
    process->settings = config->settings;
    process->live = settings[OPTION_LIVE].number;
    process->ab = settings[OPTION_AB].number;
    process->profile = settings[OPTION_PROFILE].number;
    process->passive = !config->problem && !settings[OPTION_DIR].path && !settings[OPTION_DUMP].path &&
                       !settings[OPTION_REPORT].path && !process->live && !process->profile &&
                       settings[OPTION_FIX_SMEM].number != FIX_ALWAYS;
    *result = process;
    return true;
}

static bool is_passive(struct arena *arena, void *unused, struct error *err)
{
    struct process *process;

    (void)unused;
    return read_settings(arena, &process, err) && process->passive;
}

bool process_would_be_passive(void)
{
    struct error err;

    return arena_run_once(is_passive, NULL, &err);
}

const struct process *process_settings(void)
{
    static struct arena kept __attribute__((used)); /* for leak checkers to find */
    const struct process *winner = process_if_started();
    struct process *process;
    struct arena arena = {0};
    struct error err;

    if (winner)
        return winner;
    /* Threads may race here; a lock could deadlock with one that loads from a constructor. */
    if (!arena_run(&arena, read_settings, &process, &err) ||
        !atomic_compare_exchange_strong(&started_process, &winner, process)) {
        arena_release(&arena);
        return process_if_started();
    }
    kept = arena;
    launches_watch(process->profile);
    pthread_atfork(shim_lock, shim_unlock, resume_in_child);
    return process;
}

const struct process *process_start(void)
{
    const struct process *process = process_settings();

    if (process && !process->passive && atomic_exchange(&loading_pid, getpid()) != getpid())
        event_start(process);
    return process;
}

__attribute__((destructor)) static void finish(void)
{
    const struct host_state host = host_state_save();

    /* A forked child that loaded nothing leaves the report to its parent. */
    if (loading_pid && loading_pid == getpid()) {
        watcher_stop();
        measures_report(true);
        ledger_report_misses();
    } else if (!ledger_has_seen_loads() && driver_was_looked_up()) {
        ledger_report_no_loads(process_settings());
    }
    host_state_restore(host);
}

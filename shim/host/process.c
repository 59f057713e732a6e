#include "host/process.h"

#include "base/buffer.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

const struct process *_Atomic started_process;
atomic_bool launches_are_redirected;

static char starting_directory[PATH_MAX];
static struct stat starting_stderr;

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

    if (starting_directory[0])
        return;
    if (!getcwd(starting_directory, sizeof starting_directory))
        strcpy(starting_directory, ".");
    fstat(STDERR_FILENO, &starting_stderr);
    errno = saved;
}

bool process_has_its_stderr(void)
{
    struct stat now;

    note_start();
    return starting_stderr.st_mode && fstat(STDERR_FILENO, &now) == 0 && now.st_dev == starting_stderr.st_dev &&
           now.st_ino == starting_stderr.st_ino;
}

static bool read_settings(struct arena *arena, void *context, struct error *err)
{
    struct process **result = context, *process = ARENA_NEW(arena, struct process, 1);
    const struct setting *settings = process->settings.of;

    note_start();
    /* secure_getenv() gives a setuid program nothing. */
    process->environment = environment_read(arena, secure_getenv, starting_directory);

    const struct config *config = config_load(arena, &process->environment);
    if (config->delay)
        return failed_for_now(err, "%s", config->problem);
    process->settings = config->settings;
    process->live = settings[OPTION_LIVE].number;
    process->ab = settings[OPTION_AB].number;
    process->profile = settings[OPTION_PROFILE].number;
    process->records = settings[OPTION_RECORD].path;
    process->follows_all = process->live || process->profile || process->records;
    process->passive = !config->problem && !settings[OPTION_DIR].path && !settings[OPTION_DUMP].path &&
                       !settings[OPTION_REPORT].path && !process->follows_all &&
                       settings[OPTION_FIX_SMEM].number != FIX_ALWAYS;
    *result = process;
    return true;
}

bool process_is_strict_by_variable(void)
{
    const char *text = secure_getenv(option_specs[OPTION_STRICT].variable);
    struct error err;
    int strict;

    return text && switch_parse(text, &strict, &err) && strict;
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

const struct process *process_settings(struct error *err)
{
    static struct arena kept __attribute__((used)); /* for leak checkers to find */
    const struct process *winner = process_if_started();
    struct process *process;
    struct arena arena = {0};

    if (winner)
        return winner;
    /* Threads may race here; a lock could deadlock with one that loads from a constructor. */
    if (!arena_run(&arena, read_settings, &process, err) ||
        !atomic_compare_exchange_strong(&started_process, &winner, process)) {
        arena_release(&arena);
        return process_if_started();
    }
    kept = arena;
    return process;
}

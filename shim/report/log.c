#include "report/log.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "host/process.h"
#include "host/tally.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define MOST_REPEATS 16u

static struct tally_cell said[8192];
static bool started_without_stderr;
static atomic_bool log_file_failed;

void log_note_stderr(void)
{
    started_without_stderr = fcntl(STDERR_FILENO, F_GETFD) < 0;
}

/* Once a host has closed stderr, its next file gets that descriptor. A real stderr is never closed on exec. */
static bool stderr_is_usable(void)
{
    return !started_without_stderr && fcntl(STDERR_FILENO, F_GETFD) == 0;
}

bool run_without_signals(arena_work *work, void *context, struct error *err)
{
    static const int raised_by_writes[] = {SIGPIPE, SIGXFSZ};
    sigset_t ours, before, pending;

    sigemptyset(&ours);
    for (size_t i = 0; i < COUNT_OF(raised_by_writes); i++)
        sigaddset(&ours, raised_by_writes[i]);
    pthread_sigmask(SIG_BLOCK, &ours, &before);
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(raised_by_writes); i++)
        if (sigismember(&pending, raised_by_writes[i]))
            sigdelset(&ours, raised_by_writes[i]);

    const bool ok = arena_run_once(work, context, err);
    while (!ok && sigtimedwait(&ours, NULL, &(struct timespec){0}) > 0)
        continue;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ok;
}

struct message {
    const char *file;
    const char *format;
    va_list *args;
    unsigned most;
};

static bool write_message(struct arena *arena, void *context, struct error *err)
{
    const struct message *message = context;
    const char *text = text_printable(arena, arena_vprintf(arena, message->format, *message->args));
    struct tally_cell *cell = TALLY_FIND(said, hash_bytes(span_of_text(text)), true);
    const uint64_t times = cell ? ++cell->value : 1;

    if (times > message->most)
        return true;

    const char *line =
        arena_printf(arena, "cubinshim: %s%s\n", text, times == MOST_REPEATS ? " (not repeated from here on)" : "");
    if (message->file && file_append(process_path(arena, message->file), span_of_text(line), err))
        return true;
    if (message->file && !atomic_exchange(&log_file_failed, true))
        line = arena_printf(arena, "cubinshim: the log goes to stderr: %s\n%s", text_printable(arena, err->text), line);
    err->code = ERROR_INVALID;
    return (!stderr_is_usable() || file_write_all(STDERR_FILENO, span_of_text(line))) && !message->file;
}

static bool write_out_of_memory(struct arena *arena, void *context, struct error *err)
{
    (void)arena, (void)context, (void)err;
    return !stderr_is_usable() ||
           file_write_all(STDERR_FILENO, span_of_text("cubinshim: a message was lost: out of memory\n"));
}

static void say_at_most(unsigned most, enum log_level level, const char *format, va_list *args)
{
    const struct host_state host = host_state_save();
    const struct process *process = process_settings();
    struct message message = {process ? process->settings.of[OPTION_LOG_FILE].path : NULL, format, args, most};
    struct error err;

    if ((int)level <= (process ? process->settings.of[OPTION_LOG].number : LOG_INFO) &&
        !run_without_signals(write_message, &message, &err) && err.code == ERROR_MEMORY)
        run_without_signals(write_out_of_memory, NULL, &err);
    host_state_restore(host);
}

void say(enum log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say_at_most(MOST_REPEATS, level, format, &args);
    va_end(args);
}

void say_once(enum log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say_at_most(1, level, format, &args);
    va_end(args);
}

#include "report/log.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "host/counters.h"
#include "host/guest.h"
#include "host/lock.h"
#include "host/process.h"

#include <unistd.h>

#define REMEMBERED_LINES 2048u

static struct counters said; /* LOCK_NOTES */
static atomic_bool log_file_failed;

struct message {
    const char *file;
    const char *format;
    va_list *args;
    unsigned most;
    uint64_t subject;
};

static bool write_to_stderr(const char *line)
{
    return !process_has_its_stderr() || file_write_all(STDERR_FILENO, span_of_text(line));
}

static bool write_message(struct arena *arena, void *context, struct error *err)
{
    const struct message *message = context;
    const char *text = text_printable(arena, arena_vprintf(arena, message->format, *message->args));

    lock_take(LOCK_NOTES);
    const uint64_t times =
        counters_count_repeat(&said, hash_more(message->subject, span_of_text(text)), REMEMBERED_LINES);
    lock_drop(LOCK_NOTES);
    if (times > message->most)
        return true;

    const char *line =
        arena_printf(arena, "cubinshim: %s%s\n", text, times == MOST_REPEATS ? " (not repeated from here on)" : "");
    if (message->file && file_append(process_path(arena, message->file), span_of_text(line), err))
        return true;
    if (message->file && !atomic_exchange(&log_file_failed, true))
        line = arena_printf(arena, "cubinshim: the log goes to stderr: %s\n%s", text_printable(arena, err->text), line);
    err->code = ERROR_INVALID;
    return write_to_stderr(line) && !message->file;
}

static bool write_out_of_memory(struct arena *arena, void *context, struct error *err)
{
    (void)arena, (void)context, (void)err;
    return write_to_stderr("cubinshim: a message was lost: out of memory\n");
}

void say_up_to(unsigned most, uint64_t subject, enum log_level level, const char *format, ...)
{
    const struct host_state host = host_state_save();
    struct error err;
    const struct process *process = process_settings(&err);
    va_list args;
    struct message message = {process ? process->settings.of[OPTION_LOG_FILE].path : NULL, format, &args, most,
                              subject};

    va_start(args, format);
    if ((int)level <= (process ? process->settings.of[OPTION_LOG].number : LOG_INFO) &&
        !run_without_signals(write_message, &message, &err) && err.code == ERROR_MEMORY)
        run_without_signals(write_out_of_memory, NULL, &err);
    va_end(args);
    host_state_restore(host);
}

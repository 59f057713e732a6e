#include "base/output.h"

#include "base/command.h"
#include "base/text.h"

#include <stdlib.h>
#include <unistd.h>

#define FULL_BAR "##############################"
#define PROGRESS_WIDTH (sizeof FULL_BAR - 1)
#define FEWEST_STEPS_FOR_PROGRESS 64

static int progress_shown = -1; /* the filled columns of the bar on the screen; -1 if there is no bar */

static void wipe_progress(void)
{
    if (progress_shown >= 0)
        fputs("\r\033[K", stderr);
    progress_shown = -1;
}

static bool is_capable_terminal(int fd)
{
    const char *terminal = getenv("TERM");

    return isatty(fd) && !(terminal && text_equal(terminal, "dumb"));
}

void show_slow_progress(const char *what, size_t done, size_t total)
{
    const int filled = total ? (int)(PROGRESS_WIDTH * done / total) : 0;

    if (done >= total) {
        wipe_progress();
    } else if (filled != progress_shown && is_capable_terminal(STDERR_FILENO)) {
        fprintf(stderr, "\r%s [%-*.*s]", what, (int)PROGRESS_WIDTH, filled, FULL_BAR);
        progress_shown = filled;
    }
}

void show_progress(const char *what, size_t done, size_t total)
{
    if (total >= FEWEST_STEPS_FOR_PROGRESS)
        show_slow_progress(what, done, total);
}

struct line {
    FILE *stream;
    const char *before, *after, *format;
    va_list *args;
};

static bool write_line(struct arena *arena, void *context, struct error *err)
{
    const struct line *line = context;

    (void)err;
    wipe_progress();
    if (line->stream == stderr)
        fflush(stdout);
    fprintf(line->stream, "%s%s%s\n", line->before,
            text_printable(arena, arena_vprintf(arena, line->format, *line->args)), line->after);
    return true;
}

static void print(struct line line)
{
    struct error err;

    if (!arena_run_once(write_line, &line, &err)) {
        fputs("cubinshim: out of memory\n", stderr);
        exit(EXIT_BAD_INPUT);
    }
}

void print_line(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print((struct line){stdout, "", "", format, &args});
    va_end(args);
}

void print_coloured(enum colour colour, const char *format, ...)
{
    static const char *const codes[] = {[PLAIN] = "", [RED] = "\033[31m", [GREEN] = "\033[32m", [YELLOW] = "\033[33m"};
    const char *no_colour = getenv("NO_COLOR");
    va_list args;

    if ((no_colour && no_colour[0]) || !is_capable_terminal(STDOUT_FILENO))
        colour = PLAIN;
    va_start(args, format);
    print((struct line){stdout, codes[colour], colour ? "\033[0m" : "", format, &args});
    va_end(args);
}

void print_message(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print((struct line){stderr, "cubinshim: ", "", format, &args});
    va_end(args);
}

void print_aside(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print((struct line){stderr, "", "", format, &args});
    va_end(args);
}

void print_json(struct json root)
{
    wipe_progress();
    fputs(json_format(root, true), stdout);
}

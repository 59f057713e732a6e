#include "base/buffer.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/text.h"
#include "report/report.h"
#include "timing/wording.h"

static void close_file(void *file)
{
    if (*(FILE **)file)
        fclose(*(FILE **)file);
}

static bool opens_an_object(struct span line)
{
    line = text_without_byte_order_mark(line);
    return span_equal(line, span_of_text("{")) || span_equal(line, span_of_text("{\r"));
}

/* A process may have been killed while it wrote its first line. */
static bool begins_as_an_event(struct arena *arena, struct span line)
{
    const char *start = arena_printf(arena, "{\"v\":%d,\"event\":", EVENT_FORMAT_VERSION);

    return line.size && memcmp(line.data, start, min64(line.size, strlen(start))) == 0;
}

/* Adds the bytes up to `end`, which may be EOF, to `line`. False if they pass the limit, which getdelim() lacks. */
static bool read_until(struct arena *arena, FILE *file, int end, struct buffer *line)
{
    for (int c; (c = getc_unlocked(file)) != EOF && c != end;) {
        if (line->size == LIMIT_EVENT_LINE_BYTES)
            return false;
        *buffer_extend(arena, line, 1) = (uint8_t)c;
    }
    return true;
}

/* What `replay --json` prints is one object on many lines, so such a file is taken whole, as its first line. */
static bool read_line(struct arena *arena, FILE *file, bool is_first, struct buffer *line)
{
    line->size = 0;
    if (!read_until(arena, file, '\n', line))
        return false;
    return !is_first || !opens_an_object(buffer_span(*line)) || read_until(arena, file, EOF, line);
}

static bool read_file(struct event_log *log, const char *path, struct buffer *line, struct error *err)
{
    struct arena *scope = arena_child(log->arena);
    FILE **file = arena_defer(scope, close_file, sizeof(FILE *));
    const size_t events = log->events, skipped = log->skipped_lines;
    bool is_event_file = false;

    if (!(*file = fopen(path, "re")))
        return invalid(err, "%s: %m", path);
    for (size_t number = 1; !feof(*file); number++) {
        if (!read_line(log->arena, *file, number == 1, line))
            return invalid(err, "%s:%zu: the line is over the limit of %zu MiB", path, number,
                           LIMIT_EVENT_LINE_BYTES >> 20);
        if (ferror(*file))
            return invalid(err, "%s: %m", path);
        is_event_file |= number == 1 && begins_as_an_event(scope, buffer_span(*line));
        if (!event_log_add_line(log, buffer_span(*line), err))
            return failed_in(err, "%s:%zu", path, number);
    }
    if (log->skipped_lines > skipped && log->events == events && !is_event_file)
        return invalid(err, "%s: not an event file, which is JSON Lines in UTF-8, nor the output of `replay --json`",
                       path);
    if (log->skipped_lines > skipped)
        print_message("%s: %s skipped", path,
                      count_text(scope, log->skipped_lines - skipped, "damaged line was", "damaged lines were"));
    arena_release(scope);
    return true;
}

bool report_read(struct report *report, const text_list *paths, struct error *err)
{
    struct buffer line = {0};

    report->log.arena = report->arena;
    for (size_t i = 0; i < paths->count; i++)
        if (!read_file(&report->log, paths->items[i], &line, err))
            return false;
    report->rankings = rank_candidates(report->arena, event_log_results(&report->log, true));
    report->profile = event_log_results(&report->log, false);
    results_sort_by_time(&report->profile);
    return true;
}

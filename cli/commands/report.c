#include "base/command.h"
#include "base/limits.h"
#include "base/output.h"
#include "code/filter.h"
#include "report/event_log.h"
#include "report/timing_tables.h"

#include <inttypes.h>
#include <unistd.h>

enum { FLAG_JSON, FLAG_ALL, FLAG_FULL_NAMES };

#define MOST_QUIET_FUNCTIONS 20u

static void close_file(void *file)
{
    if (*(FILE **)file)
        fclose(*(FILE **)file);
}

static bool read_events(struct event_log *log, const char *path, struct buffer *line, struct error *err)
{
    struct arena *scope = arena_child(log->arena);
    FILE **file = arena_defer(scope, close_file, sizeof(FILE *));
    const size_t events = log->events, skipped = log->skipped_lines;

    if (!(*file = fopen(path, "re")))
        return invalid(err, "%s: %m", path);
    for (size_t number = 1; !feof(*file); number++) {
        line->size = 0;
        for (int c; (c = getc_unlocked(*file)) != '\n' && c != EOF;) {
            if (line->size == LIMIT_EVENT_LINE_BYTES)
                return invalid(err, "%s:%zu: the line is over the limit of %zu MiB", path, number,
                               LIMIT_EVENT_LINE_BYTES >> 20);
            *buffer_extend(log->arena, line, 1) = (uint8_t)c;
        }
        if (ferror(*file))
            return invalid(err, "%s: %m", path);
        if (!event_log_add_line(log, buffer_span(*line), err))
            return failed_in(err, "%s:%zu", path, number);
    }
    if (log->skipped_lines > skipped && log->events == events)
        return invalid(err, "%s: not an event file, which is JSON Lines in UTF-8", path);
    if (log->skipped_lines > skipped)
        print_message("%s: %zu damaged lines were skipped", path, log->skipped_lines - skipped);
    arena_release(scope);
    return true;
}

static void add_happening(struct json list, const struct happening *happening)
{
    const struct json object = json_add_object(list, NULL);

    json_add_text(object, "event", happening->event);
    json_add_text(object, "file", happening->file);
    json_add_text(object, "reason", happening->reason);
    json_add_integer(object, "times", happening->times);
    json_add_integer(object, "processes", happening->processes);
}

static void print_as_json(const struct event_log *log, const ranking_list *ab, const result_list *profile)
{
    const struct json root = json_new(log->arena);

    json_add_integer(root, "processes", log->processes);

    const struct json comparisons = json_add_array(root, "ab"), kernels = json_add_array(root, "profile");
    const struct json functions = json_add_array(root, "functions"), others = json_add_array(root, "other");
    comparisons_to_json(comparisons, ab);
    for (size_t i = 0; i < profile->count; i++)
        result_to_json(json_add_object(kernels, NULL), &profile->items[i]);
    for (size_t i = 0; i < log->functions.count; i++) {
        const struct function_history *history = log->functions.items[i];
        const struct json object = json_add_object(functions, NULL);

        json_add_text(object, "function", history->function);
        json_add_integer(object, "loads", history->loads);

        const struct json events = json_add_array(object, "events");
        for (size_t j = 0; j < history->happenings.count; j++)
            add_happening(events, history->happenings.items[j]);
    }
    for (size_t i = 0; i < log->others.count; i++)
        add_happening(others, log->others.items[i]);
    print_json(root);
}

static void print_happening(const struct happening *h)
{
    static const struct {
        const char *event, *words;
        enum colour colour;
    } phrases[] = {{"splice", "spliced", GREEN}, {"swap", "swapped", GREEN},        {"revert", "reverted", PLAIN},
                   {"refusal", "refused", RED},  {"miss", "never applied", YELLOW}, {"failure", "failed", RED}};
    size_t i = 0;

    while (i < COUNT_OF(phrases) && !text_equal(phrases[i].event, h->event))
        i++;
    print_coloured(i < COUNT_OF(phrases) ? phrases[i].colour : PLAIN, "  %s%s%s, %" PRIu64 "x in %zu process%s%s%s",
                   h->file ? h->file : "", h->file ? ": " : "", i < COUNT_OF(phrases) ? phrases[i].words : h->event,
                   h->times, h->processes, h->processes == 1 ? "" : "es", h->reason ? ": " : "",
                   h->reason ? h->reason : "");
}

static void print_functions(const struct event_log *log, bool all)
{
    size_t quiet = 0;

    for (size_t i = 0; i < log->functions.count; i++)
        quiet += !log->functions.items[i]->happenings.count;
    all |= quiet <= MOST_QUIET_FUNCTIONS;
    print_line("%zu process%s, %zu functions", log->processes, log->processes == 1 ? "" : "es", log->functions.count);
    for (size_t i = 0; i < log->functions.count; i++) {
        const struct function_history *history = log->functions.items[i];

        if (all || history->happenings.count)
            print_line("%s: loaded %" PRIu64 "x", demangle(log->arena, history->function), history->loads);
        for (size_t j = 0; j < history->happenings.count; j++)
            print_happening(history->happenings.items[j]);
    }
    if (!all)
        print_line("%zu more were loaded unchanged; --all lists them", quiet);
    if (log->others.count)
        print_line("Other events:");
    for (size_t i = 0; i < log->others.count; i++)
        print_happening(log->others.items[i]);
}

static bool report(const struct invocation *call, int *status)
{
    struct event_log log = {.arena = call->arena};
    struct buffer line = {0};

    (void)status;
    for (size_t i = 0; i < call->operands.count; i++)
        if (!read_events(&log, call->operands.items[i], &line, call->err))
            return false;

    const ranking_list ab = rank_candidates(call->arena, event_log_results(&log, true));
    result_list profile = event_log_results(&log, false);
    results_sort_by_time(&profile);
    if (flag_value(call, FLAG_JSON)) {
        print_as_json(&log, &ab, &profile);
        return true;
    }
    print_functions(&log, flag_value(call, FLAG_ALL));
    print_profile(
        call->arena, &profile,
        &(struct table_style){table_width(STDOUT_FILENO), SIZE_MAX, flag_value(call, FLAG_FULL_NAMES), demangle});
    print_comparisons(call->arena, &ab);
    return true;
}

const struct command report_command = {
    .name = "report",
    .usage = "[--json] FILE...",
    .summary = "Sum up event files: what was loaded, spliced and refused, the profile and A/B",
    .details =
        "It merges any number of processes, and also reads the file of a program that still runs or was killed.\n\n"
        "Examples:\n"
        "  cubinshim run --dir patches --ab --report events.%p.jsonl -- mpirun -n 4 ./app\n"
        "  cubinshim report events.*.jsonl\n",
    .flags = {{"json", 0, NULL, "print JSON"},
              {"all", 0, NULL, "list every function that was only loaded, too"},
              {"full-names", 0, NULL, "give whole names, and each kernel's shapes, library and dump file"}},
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = report,
};

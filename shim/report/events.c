#include "report/events.h"

#include "base/clock.h"
#include "host/guest.h"
#include "report/log.h"
#include "report/repeats.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#define MOST_BYTES (UINT64_C(64) << 20) /* a process's share; its final results come on top */

static _Atomic uint64_t bytes_written;

struct event {
    const char *kind;
    void (*fill)(struct json event, const void *context);
    const void *context;
    bool is_result;
    struct event_place *place; /* of a provisional one */
};

bool events_wanted(void)
{
    const struct process *process = process_if_started();

    return process && process->settings.of[OPTION_REPORT].path;
}

static bool write_line(struct json object, uint64_t times, const struct event *event, struct error *err)
{
    struct arena *arena = object.arena;
    char host[HOST_NAME_MAX + 1] = "";

    if (times > 1)
        json_add_integer(object, "times", times);
    gethostname(host, sizeof host - 1);
    json_add_text(object, "host", host);
    json_add_integer(object, "time_ms", (uint64_t)clock_ns(CLOCK_REALTIME) / 1000000);

    const struct span line = span_of_text(json_format(object, false));
    const char *path = process_path(arena, process_if_started()->settings.of[OPTION_REPORT].path);
    if (event->place && event_file_overwrite(arena, path, line, event->place))
        return true;
    if (bytes_written > MOST_BYTES && (!event->is_result || event->place))
        return invalid(err, "this process has written %u MiB of them, which is the limit",
                       (unsigned)(MOST_BYTES >> 20));
    bytes_written += line.size;
    return event_file_append(arena, path, line, event->place, err);
}

static bool write_event(struct arena *arena, void *context, struct error *err)
{
    const struct event *event = context;
    const struct json object = json_new(arena);

    json_add_integer(object, "v", EVENT_FORMAT_VERSION);
    json_add_text(object, "event", event->kind);
    json_add_integer(object, "pid", (uint64_t)getpid());
    event->fill(object, event->context);

    const uint64_t times = event->is_result ? 1 : repeats_count(json_format(object, false));
    return !times || write_line(object, times, event, err);
}

static bool write_last_repeats(struct arena *arena, void *unused, struct error *err)
{
    uint64_t times;

    (void)unused;
    for (const char *text; (text = repeats_take_unwritten(arena, &times));) {
        const struct json object = json_parse(arena, span_of_text(text));
        const bool is_a_parents = json_get_integer(object.value, "pid") != (uint64_t)getpid();

        if (times && !is_a_parents && !write_line(object, times, &(struct event){0}, err))
            return false;
    }
    return true;
}

void events_finish(void)
{
    struct error err;

    if (events_wanted() && !run_without_signals(write_last_repeats, NULL, &err))
        say_once(LOG_WARN, "events are being lost: %s", err.text);
}

static bool emit(struct event *event)
{
    struct error err;

    if (!events_wanted() || run_without_signals(write_event, event, &err))
        return true;
    say_once(LOG_WARN, "events are being lost: %s", err.text);
    return false;
}

void event_write(const char *kind, void (*fill)(struct json event, const void *context), const void *context)
{
    emit(&(struct event){kind, fill, .context = context});
}

static void fill_result(struct json event, const void *result)
{
    result_to_json(event, result);
}

bool event_result(const struct kernel_result *result, struct event_place *place)
{
    return emit(&(struct event){result->file ? "ab" : "profile", fill_result, result, true,
                                result->provisional ? place : NULL});
}

static void fill_start(struct json event, const void *context)
{
    const struct process *process = context;
    const struct json settings = json_add_object(event, "settings");

    json_add_text(event, "program", program_invocation_name);
    json_add_text(event, "version", CUBINSHIM_VERSION);
    for (enum option_id id = 0; id < OPTIONS; id++)
        if ((option_specs[id].type != TYPE_PATH && option_specs[id].type != TYPE_TEXT) ||
            process->settings.of[id].path || process->settings.of[id].text)
            json_add_text(settings, option_specs[id].flag, setting_text(event.arena, id, &process->settings.of[id]));
}

void event_start(const struct process *process)
{
    event_write("start", fill_start, process);
}

static void add_body(struct json object, const struct resources *resources, uint64_t code)
{
    json_add_hash(object, "code", code);
    json_add_integer(object, "size", resources->code_size);
    json_add_integer(object, "registers", resources->registers);
    json_add_integer(object, "stack", resources->stack);
    json_add_integer(object, "shared", resources->shared);
    json_add_integer(object, "largest_block", resources->largest_block);
}

static void fill_outcome(struct json event, const void *context)
{
    const struct outcome *outcome = context;

    json_add_text(event, "file", outcome->file);
    if (outcome->file_hash)
        json_add_hash(event, "file_hash", outcome->file_hash);
    json_add_text(event, "function", outcome->function);
    json_add_text(event, "arch", outcome->arch.sm ? arch_name(outcome->arch).text : NULL);
    json_add_text(event, "reason", outcome->reason);
    if (outcome->kind == OUTCOME_SPLICED && outcome->after.code_size) {
        add_body(json_add_object(event, "before"), &outcome->before, outcome->code_before);
        add_body(json_add_object(event, "after"), &outcome->after, outcome->code_after);
    }
}

void event_outcome(const char *kind, const struct outcome *outcome)
{
    event_write(kind, fill_outcome, outcome);
}

struct change {
    const struct outcome *outcome;
    uint64_t number;
};

static void fill_change(struct json event, const void *context)
{
    const struct change *change = context;

    fill_outcome(event, change->outcome);
    if (change->number)
        json_add_integer(event, "change", change->number);
}

void event_change(const char *kind, const struct outcome *outcome, uint64_t number)
{
    event_write(kind, fill_change, &(struct change){outcome, number});
}

static void fill_note(struct json event, const void *text)
{
    json_add_text(event, "reason", text);
}

void event_note(const char *kind, const char *text)
{
    event_write(kind, fill_note, text);
}

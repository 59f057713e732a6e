#include "report/events.h"

#include "base/file.h"
#include "base/hash.h"
#include "host/tally.h"
#include "report/log.h"
#include "timing/results.h"

#include <errno.h>
#include <limits.h>
#include <time.h>
#include <unistd.h>

#define REPEATS_WRITTEN_SINGLY 16u
#define MOST_BYTES (UINT64_C(64) << 20) /* a process's share; its final results come on top */

static struct tally_cell written[16384];
static _Atomic uint64_t bytes_written;

struct event {
    const char *kind;
    void (*fill)(struct json event, const void *context);
    const void *context;
};

bool events_wanted(void)
{
    const struct process *process = process_if_started();

    return process && process->settings.of[OPTION_REPORT].path;
}

/* An event that keeps coming is written at each power of two, and then stands for all since the last. */
static uint64_t times_to_write(uint64_t hash)
{
    struct tally_cell *cell = TALLY_FIND(written, hash, true);
    const uint64_t count = cell ? ++cell->value : 1;

    return count <= REPEATS_WRITTEN_SINGLY ? 1 : (count & (count - 1)) == 0 ? count / 2 : 0;
}

static bool write_event(struct arena *arena, void *context, struct error *err)
{
    const struct event *event = context;
    const struct json object = json_new(arena);
    char host[HOST_NAME_MAX + 1] = "";
    struct timespec now;

    json_add_integer(object, "v", EVENT_FORMAT_VERSION);
    json_add_text(object, "event", event->kind);
    json_add_integer(object, "pid", (uint64_t)getpid());
    event->fill(object, event->context);

    const uint64_t times = times_to_write(hash_bytes(span_of_text(json_format(object, false))));
    const bool final =
        json_get(object.value, "provisional") && !json_object_get_boolean(json_get(object.value, "provisional"));
    if (!times)
        return true;
    if (bytes_written > MOST_BYTES && !final)
        return invalid(err, "this process has written %u MiB of them, which is the limit",
                       (unsigned)(MOST_BYTES >> 20));
    if (times > 1)
        json_add_integer(object, "times", times);
    gethostname(host, sizeof host - 1);
    clock_gettime(CLOCK_REALTIME, &now);
    json_add_text(object, "host", host);
    json_add_integer(object, "time_ms", (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000);

    const struct span line = span_of_text(json_format(object, false));
    const char *path = process_path(arena, process_if_started()->settings.of[OPTION_REPORT].path);
    bytes_written += line.size;
    return file_append(path, line, err) ||
           (file_make_directory(arena, path_directory(arena, path), 0700, err) && file_append(path, line, err));
}

void event_write(const char *kind, void (*fill)(struct json event, const void *context), const void *context)
{
    struct event event = {kind, fill, context};
    struct error err;

    if (events_wanted() && !run_without_signals(write_event, &event, &err))
        say_once(LOG_WARN, "events are being lost: %s", err.text);
}

static void fill_start(struct json event, const void *context)
{
    const struct process *process = context;
    const struct json settings = json_add_object(event, "settings");

    json_add_text(event, "program", program_invocation_name);
    json_add_text(event, "version", CUBINSHIM_VERSION);
    for (enum option_id id = 0; id < OPTIONS; id++)
        if (option_specs[id].type != TYPE_PATH || process->settings.of[id].path)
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

static void fill_note(struct json event, const void *text)
{
    json_add_text(event, "reason", text);
}

void event_note(const char *kind, const char *text)
{
    event_write(kind, fill_note, text);
}

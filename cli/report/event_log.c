#include "report/event_log.h"

#include "base/text.h"

#include <inttypes.h>

/* Each result of a process takes the place of its earlier ones. */
struct latest_result {
    bool ab;
    uint64_t written_ms;
    struct kernel_result result;
};

static const char *keep(const struct event_log *log, const char *text)
{
    return text ? arena_strdup(log->arena, text) : NULL;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* Keys are made in a scratch arena, and copied only when they are new. */
static void **slot_for(struct event_log *log, struct table *table, const char *key)
{
    return table_slot(log->arena, table, span_of_text(table_get(table, span_of_text(key)) ? key : keep(log, key)));
}

static bool is_new(struct event_log *log, const char *key)
{
    return !table_get(&log->seen, span_of_text(key)) && table_add(log->arena, &log->seen, span_of_text(keep(log, key)));
}

static struct function_history *history_of(struct event_log *log, const char *function)
{
    void **slot = slot_for(log, &log->histories, function);

    if (!*slot) {
        struct function_history *history = *slot = ARENA_NEW(log->arena, struct function_history, 1);

        history->function = keep(log, function);
        LIST_PUSH(log->arena, log->functions, history);
    }
    return *slot;
}

static void add_happening(struct event_log *log, struct json event, const char *kind, const char *process,
                          uint64_t times)
{
    const char *function = json_get_text(event.value, "function"), *file = json_get_text(event.value, "file");
    const char *reason = json_get_text(event.value, "reason");
    const char *key =
        arena_printf(event.arena, "%s\n%s\n%s\n%s", kind, or_empty(function), or_empty(file), or_empty(reason));
    void **slot = slot_for(log, &log->happenings, key);
    struct happening *happening = *slot;

    if (!happening) {
        happening = *slot = ARENA_NEW(log->arena, struct happening, 1);
        *happening = (struct happening){keep(log, kind), keep(log, file), .reason = keep(log, reason)};

        struct function_history *history = function ? history_of(log, function) : NULL;
        if (history)
            LIST_PUSH(log->arena, history->happenings, happening);
        else
            LIST_PUSH(log->arena, log->others, happening);
    }
    happening->times += times;
    happening->processes += is_new(log, arena_printf(event.arena, "%s\n%s", process, key));
}

static void add_result(struct event_log *log, struct json event, const char *kind, const char *process)
{
    struct kernel_result result;

    if (!result_from_json(event.arena, event.value, &result))
        return;

    void **slot = slot_for(log, &log->latest,
                           arena_printf(event.arena, "%s\n%s\n%s\n%s\n%s", kind, process, result.function,
                                        or_empty(result.code), or_empty(result.file_hash)));
    struct latest_result *latest = *slot;
    if (!latest) {
        latest = *slot = ARENA_NEW(log->arena, struct latest_result, 1);
        LIST_PUSH(log->arena, log->results, latest);
    }
    result.function = keep(log, result.function);
    result.code = keep(log, result.code);
    result.library = keep(log, result.library);
    result.dump = keep(log, result.dump);
    result.file = keep(log, or_empty(result.file));
    result.file_hash = keep(log, or_empty(result.file_hash));
    result.shapes.items =
        arena_copy(log->arena, span_of(result.shapes.items, result.shapes.count * sizeof *result.shapes.items));
    result.shapes.capacity = result.shapes.count;
    *latest = (struct latest_result){text_equal(kind, "ab"), json_get_integer(event.value, "time_ms"), result};
}

static bool add_event(struct event_log *log, struct json event, struct error *err)
{
    const char *kind = json_get_text(event.value, "event");
    const uint64_t version = json_get_integer(event.value, "v"),
                   times = max64(json_get_integer(event.value, "times"), 1);

    if (version > EVENT_FORMAT_VERSION)
        return invalid(err, "event format %" PRIu64 " is from a later release", version);
    if (!kind || !version) {
        log->skipped_lines++;
        return true;
    }

    const char *process = arena_printf(event.arena, "%s %" PRIu64, or_empty(json_get_text(event.value, "host")),
                                       json_get_integer(event.value, "pid"));
    json_object *functions = json_get(event.value, "functions");
    log->events++;
    log->processes += is_new(log, process);
    for (size_t i = 0; i < json_length(functions); i++)
        if (json_object_is_type(json_object_array_get_idx(functions, i), json_type_string))
            history_of(log, json_object_get_string(json_object_array_get_idx(functions, i)))->loads += times;
    if (text_equal(kind, "ab") || text_equal(kind, "profile"))
        add_result(log, event, kind, process);
    else if (!text_equal(kind, "start") && !text_equal(kind, "load"))
        add_happening(log, event, kind, process, times);
    return true;
}

bool event_log_add_line(struct event_log *log, struct span line, struct error *err)
{
    size_t blanks = 0;

    line = text_without_byte_order_mark(line);
    while (blanks < line.size && line.data[blanks] <= ' ')
        blanks++;
    if (blanks == line.size)
        return true;
    if (!log->scratch)
        log->scratch = arena_child(log->arena);

    const bool ok = add_event(log, json_parse(log->scratch, line), err);
    arena_release(log->scratch);
    return ok;
}

result_list event_log_results(const struct event_log *log, bool ab)
{
    struct table newest = {0}, positions = {0};
    result_list merged = {0};

    for (size_t i = 0; ab && i < log->results.count; i++) {
        struct latest_result *candidate = log->results.items[i];
        void **slot = table_slot(log->arena, &newest, span_of_text(candidate->result.function));

        if (candidate->ab && (!*slot || candidate->written_ms >= ((struct latest_result *)*slot)->written_ms))
            *slot = candidate;
    }
    for (size_t i = 0; i < log->results.count; i++) {
        const struct kernel_result *result = &log->results.items[i]->result;
        const struct latest_result *chosen = table_get(&newest, span_of_text(result->function));

        if (log->results.items[i]->ab != ab || (chosen && !text_equal(chosen->result.file_hash, result->file_hash)))
            continue;

        /* The profile keeps two bodies of one name apart. */
        void **position = table_slot(
            log->arena, &positions,
            span_of_text(arena_printf(log->arena, "%s\n%s", result->function, ab ? "" : or_empty(result->code))));
        if (!*position) {
            LIST_PUSH(log->arena, merged, *result);
            memset(&merged.items[merged.count - 1].shapes, 0, sizeof result->shapes);
            *position = (void *)(uintptr_t)merged.count;
        }
        result_merge(log->arena, &merged.items[(uintptr_t)*position - 1], result);
    }
    return merged;
}

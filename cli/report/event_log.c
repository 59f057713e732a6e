#include "report/event_log.h"

#include "base/text.h"
#include "report/event_fields.h"
#include "report/result_reader.h"
#include "timing/wording.h"

#include <inttypes.h>

struct phrase happening_phrase(const struct happening *happening)
{
    static const struct {
        const char *event;
        struct phrase phrase;
    } phrases[] = {
        {"splice", {"spliced", TONE_GOOD}},         {"swap", {"swapped", TONE_GOOD}},
        {"revert", {"reverted", TONE_NEUTRAL}},     {"refusal", {"refused", TONE_BAD}},
        {"miss", {"never applied", TONE_DOUBTFUL}}, {"failure", {"failed", TONE_BAD}},
        {"record", {"recorded", TONE_NEUTRAL}},     {"unrecorded", {"not recorded", TONE_DOUBTFUL}},
        {"problem", {"problem", TONE_DOUBTFUL}},    {"bypass", {"loads may have bypassed the shim", TONE_DOUBTFUL}},
    };

    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (text_equal(phrases[i].event, happening->event))
            return phrases[i].phrase;
    return (struct phrase){happening->event, TONE_NEUTRAL};
}

const char *happening_count_text(struct arena *arena, const struct happening *happening)
{
    return arena_printf(arena, "%" PRIu64 "x in %s", happening->times,
                        count_text(arena, happening->processes, "process", "processes"));
}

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
    happening->processes += first_seen(log->arena, &log->seen, arena_printf(event.arena, "%s\n%s", process, key));
}

/* The key that results are merged by. Two bodies with one name stay apart, and so do two replacements for one body. */
static const char *subject_of(struct arena *arena, const struct kernel_result *result)
{
    return arena_printf(arena, "%s\n%s\n%s", result->file ? "ab" : "profile", result_body(arena, result),
                        or_empty(result->file));
}

/* A copy that outlasts its event. */
static struct kernel_result keep_result(const struct event_log *log, struct kernel_result result)
{
    result.function = keep(log, result.function);
    result.code = keep(log, result.code);
    result.reach = keep(log, result.reach);
    result.library = keep(log, result.library);
    result.dump = keep(log, result.dump);
    result.file = keep(log, result.file);
    result.file_hash = keep(log, result.file_hash);
    result.shapes.items =
        arena_copy(log->arena, span_of(result.shapes.items, result.shapes.count * sizeof *result.shapes.items));
    result.shapes.capacity = result.shapes.count;
    return result;
}

/*
 * A process writes running totals, so each result takes the place of its earlier ones. A replacement that was removed
 * and put back has another `began_us`, and so is another result.
 */
static void add_result(struct event_log *log, struct json event, bool compares, const char *process)
{
    struct kernel_result result;

    if (!result_from_event(event.arena, event.value, compares, &result))
        return;

    void **slot = slot_for(log, &log->latest,
                           arena_printf(event.arena, "%s\n%s\n%s\n%" PRIu64, process, subject_of(event.arena, &result),
                                        or_empty(result.file_hash), json_get_integer(event.value, "began_us")));
    if (!*slot) {
        *slot = ARENA_NEW(log->arena, struct kernel_result, 1);
        LIST_PUSH(log->arena, log->results, *slot);
    }
    *(struct kernel_result *)*slot = keep_result(log, result);
}

static void count_loads(struct event_log *log, struct json event, uint64_t times)
{
    json_object *functions = json_get(event.value, "functions");

    for (size_t i = 0; i < json_length(functions); i++) {
        json_object *function = json_object_array_get_idx(functions, i);

        if (json_object_is_type(function, json_type_string))
            history_of(log, json_object_get_string(function))->loads += times;
    }
}

static bool add_event(struct event_log *log, struct json event, struct error *err)
{
    const char *kind = json_get_text(event.value, "event");
    const uint64_t version = json_get_integer(event.value, "v"),
                   times = max64(json_get_integer(event.value, "times"), 1);

    if (version > EVENT_FORMAT_VERSION)
        return invalid(err, "event format %" PRIu64 " is from a later release", version);
    if (!kind && replays_add(log->arena, &log->replays, event.value)) {
        log->events++;
        return true;
    }
    if (!kind || !version) {
        log->skipped_lines++;
        return true;
    }

    const char *process = arena_printf(event.arena, "%s %" PRIu64, or_empty(json_get_text(event.value, "host")),
                                       json_get_integer(event.value, "pid"));
    log->events++;
    log->processes += first_seen(log->arena, &log->seen, process);
    field_add_distinct(log->arena, &log->seen, &log->programs, event, "program");
    field_add_distinct(log->arena, &log->seen, &log->hosts, event, "host");
    count_loads(log, event, times);
    if (text_equal(kind, "ab") || text_equal(kind, "profile"))
        add_result(log, event, text_equal(kind, "ab"), process);
    else if (text_equal(kind, "no_code"))
        missing_code_add(log->arena, &log->missing, event, process, times);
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

static void add_to(struct arena *arena, struct kernel_result *sum, const struct kernel_result *more)
{
    sum->overlaps |= more->overlaps;
    sum->shares_code |= more->shares_code;
    sum->in_graph |= more->in_graph;
    sum->stopped |= more->stopped;
    estimate_add(&sum->graph, &more->graph);
    sum->provisional |= more->provisional;
    sum->began_us = max64(sum->began_us, more->began_us);
    for (size_t i = 0; i < more->shapes.count; i++)
        LIST_PUSH(arena, sum->shapes, more->shapes.items[i]);
}

/* From each subject to its result that began last, which tells the file's newest version. */
static struct table newest_results(const struct event_log *log)
{
    struct table newest = {0};

    for (size_t i = 0; i < log->results.count; i++) {
        struct kernel_result *result = log->results.items[i];
        void **slot = table_slot(log->arena, &newest, span_of_text(subject_of(log->arena, result)));

        if (!*slot || result->began_us >= ((struct kernel_result *)*slot)->began_us)
            *slot = result;
    }
    return newest;
}

result_list event_log_results(const struct event_log *log, bool compares)
{
    struct arena *arena = log->arena;
    const struct table newest = compares ? newest_results(log) : (struct table){0};
    struct table positions = {0}; /* from a subject to its index in `merged`, plus 1 */
    result_list merged = {0};

    for (size_t i = 0; i < log->results.count; i++) {
        const struct kernel_result *result = log->results.items[i];
        const struct span subject = span_of_text(subject_of(arena, result));
        const struct kernel_result *chosen = table_get(&newest, subject);

        if ((result->file != NULL) != compares || (compares && !text_equal(chosen->file_hash, result->file_hash)))
            continue;

        void **position = table_slot(arena, &positions, subject);
        if (!*position) {
            LIST_PUSH(arena, merged, *result);
            merged.items[merged.count - 1].shapes = (shape_list){0};
            merged.items[merged.count - 1].graph = (struct estimate){0};
            *position = (void *)(uintptr_t)merged.count;
        }
        add_to(arena, &merged.items[(uintptr_t)*position - 1], result);
    }
    for (size_t i = 0; i < merged.count; i++)
        shapes_merge_equal(arena, &merged.items[i].shapes);
    return merged;
}

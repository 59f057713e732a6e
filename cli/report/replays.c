#include "report/replays.h"

#include "base/text.h"
#include "cubin/short_name.h"
#include "report/event_fields.h"
#include "timing/wording.h"

#include <math.h>

#define NAMES_LISTED 4

static struct judgement read_speed(json_object *object)
{
    json_object *interval = json_get(object, "interval");
    const char *word = json_get_text(object, "speed");
    struct judgement speed = {.ratio = json_get_number(object, "ratio")};

    if (json_length(interval) == 2) {
        speed.low = json_object_get_double(json_object_array_get_idx(interval, 0));
        speed.high = json_object_get_double(json_object_array_get_idx(interval, 1));
        speed.has_interval = isfinite(speed.low) && isfinite(speed.high);
    }
    for (enum ab_verdict verdict = AB_SAME; word && verdict <= AB_SLOWER; verdict++)
        if (text_equal(word, ab_verdict_names[verdict]))
            speed.verdict = verdict;
    return speed;
}

static struct replay_row read_row(struct arena *arena, json_object *object, size_t source)
{
    json_object *counts = json_get(object, "counts");
    struct replay_row row = {
        .function = field_text(arena, object, "function"),
        .record = field_text(arena, object, "record"),
        .reason = field_text(arena, object, "reason"),
        .file = field_text_or(arena, object, "file", ""),
        .verdict = field_text_or(arena, object, "verdict", "unchecked"),
        .speed = read_speed(object),
        .original_us = json_get_number(object, "original_us"),
        .replacement_us = json_get_number(object, "replacement_us"),
        .shape = shape_from_json(object),
        .unrecorded = field_texts(arena, object, "unrecorded"),
        .missed = field_texts(arena, object, "missed"),
        .source = source,
    };

    if (!json_object_is_type(counts, json_type_object))
        return row;
    row.with_verdict = json_get_integer(counts, row.verdict);
    json_object_object_foreach(counts, verdict, count)
    {
        (void)count;
        row.records += json_get_integer(counts, verdict);
    }
    return row;
}

static void read_rows(struct arena *arena, json_object *array, size_t source, replay_row_list *rows)
{
    for (size_t i = 0; i < json_length(array); i++)
        LIST_PUSH(arena, *rows, read_row(arena, json_object_array_get_idx(array, i), source));
}

bool replays_add(struct arena *arena, struct replays *replays, json_object *output)
{
    json_object *trials = json_get(output, "replays"), *summaries = json_get(output, "candidates");

    /* What `report --json` prints has replays too. */
    if (!json_object_is_type(trials, json_type_array) || json_get(output, "processes"))
        return false;
    read_rows(arena, trials, replays->sources, &replays->trials);
    read_rows(arena, summaries ? summaries : trials, replays->sources++, &replays->summaries);
    return true;
}

enum replay_standing replay_standing(const struct replay_row *row)
{
    if (text_equal(row->verdict, "identical") || text_equal(row->verdict, "close"))
        return REPLAY_RIGHT;
    return text_equal(row->verdict, "differs") || text_equal(row->verdict, "failed") ? REPLAY_WRONG : REPLAY_UNPROVEN;
}

const char *replay_function(const struct replay_row *row)
{
    return row->function ? row->function : "(no recorded kernel)";
}

bool replays_found_wrong(const struct replays *replays, const struct kernel_result *comparison)
{
    for (size_t i = 0; i < replays->summaries.count; i++) {
        const struct replay_row *row = &replays->summaries.items[i];

        if (replay_standing(row) == REPLAY_WRONG && text_equal(row->file, comparison->file) &&
            text_equal(replay_function(row), comparison->function))
            return true;
    }
    return false;
}

bool replay_sums_up(const struct replay_row *summary, const struct replay_row *trial)
{
    return summary->source == trial->source && text_equal(summary->file, trial->file) &&
           text_equal(replay_function(summary), replay_function(trial));
}

const char *replay_times_text(struct arena *arena, const struct replay_row *row)
{
    return replay_standing(row) == REPLAY_RIGHT && row->speed.ratio > 0
               ? arena_printf(arena, "%s -> %s", duration_text(arena, row->original_us),
                              duration_text(arena, row->replacement_us))
               : "";
}

static void note_kernels(struct arena *arena, text_list *notes, const char *what, const text_list *functions)
{
    const text_list names = short_names(arena, functions, SHORT_NAME_WIDTH);

    if (names.count)
        LIST_PUSH(arena, *notes, arena_printf(arena, "%s: %s", what, text_join(arena, &names, NAMES_LISTED)));
}

text_list replay_notes(struct arena *arena, const struct replay_row *row)
{
    text_list notes = {0};

    if (row->reason)
        LIST_PUSH(arena, notes, row->record ? arena_printf(arena, "%s: %s", row->record, row->reason) : row->reason);
    note_kernels(arena, &notes, "it also changes kernels of which there is no record", &row->unrecorded);
    note_kernels(arena, &notes, "it does not apply to other recorded code of these names", &row->missed);
    return notes;
}

static void add_row(struct json object, const struct replay_row *row)
{
    json_add_text_or_null(object, "function", row->function);
    json_add_text(object, "file", row->file);
    json_add_text_or_null(object, "record", row->record);
    json_add_text(object, "verdict", row->verdict);
    json_add_text_or_null(object, "reason", row->reason);
    judgement_to_json(object, &row->speed);
    json_add_text_or_null(object, "speed", row->speed.ratio > 0 ? ab_verdict_names[row->speed.verdict] : NULL);
    if (!(row->speed.ratio > 0))
        return;
    json_add_number(object, "original_us", row->original_us);
    json_add_number(object, "replacement_us", row->replacement_us);
}

void replays_to_json(struct json root, const struct replays *replays)
{
    const struct json trials = json_add_array(root, "replays"), summaries = json_add_array(root, "candidates");

    for (size_t i = 0; i < replays->trials.count; i++) {
        const struct json object = json_add_object(trials, NULL);

        add_row(object, &replays->trials.items[i]);
        if (replays->trials.items[i].record)
            shape_to_json(object, &replays->trials.items[i].shape);
    }
    for (size_t i = 0; i < replays->summaries.count; i++) {
        const struct replay_row *row = &replays->summaries.items[i];
        const struct json object = json_add_object(summaries, NULL);

        add_row(object, row);
        json_add_integer(object, "records", row->records);
        json_add_texts(object, "unrecorded", &row->unrecorded);
        json_add_texts(object, "missed", &row->missed);
    }
}

#include "base/output.h"
#include "cubin/short_name.h"
#include "report/report.h"
#include "report/timing_tables.h"
#include "timing/profile_table.h"

static void add_happening(struct json list, const struct happening *happening)
{
    const struct json object = json_add_object(list, NULL);

    json_add_text(object, "event", happening->event);
    json_add_text(object, "file", happening->file);
    json_add_text(object, "reason", happening->reason);
    json_add_integer(object, "times", happening->times);
    json_add_integer(object, "processes", happening->processes);
}

static void add_profile(struct json array, const result_list *profile)
{
    const text_list handles = results_handles(array.arena, profile);
    const text_list names = results_short_names(array.arena, profile, SHORT_NAME_WIDTH);

    for (size_t i = 0; i < profile->count; i++) {
        const struct json object = json_add_object(array, NULL);

        json_add_text(object, "short_name", names.items[i]);
        json_add_text_or_null(object, "handle", profile->items[i].code ? handles.items[i] : NULL);
        result_to_json(object, &profile->items[i]);
    }
}

static void add_history(struct json object, const struct function_history *history)
{
    json_add_text(object, "function", history->function);
    json_add_integer(object, "loads", history->loads);

    const struct json events = json_add_array(object, "events");
    for (size_t i = 0; i < history->happenings.count; i++)
        add_happening(events, history->happenings.items[i]);
}

static void add_missing_code(struct json array, const struct missing_codes *all, bool probes)
{
    for (size_t i = 0; i < all->causes.count; i++)
        if (all->causes.items[i]->probe == probes)
            missing_code_to_json(json_add_object(array, NULL), all->causes.items[i]);
}

void report_print_json(const struct report *report)
{
    const struct event_log *log = &report->log;
    const struct json root = json_new(report->arena);

    json_add_integer(root, "processes", log->processes);
    comparisons_to_json(json_add_array(root, "ab"), &report->rankings);
    add_profile(json_add_array(root, "profile"), &report->profile);
    add_missing_code(json_add_array(root, "no_code"), &log->missing, false);
    add_missing_code(json_add_array(root, "probes"), &log->missing, true);
    replays_to_json(root, &log->replays);

    const struct json functions = json_add_array(root, "functions"), others = json_add_array(root, "other");
    for (size_t i = 0; i < log->functions.count; i++)
        add_history(json_add_object(functions, NULL), log->functions.items[i]);
    for (size_t i = 0; i < log->others.count; i++)
        add_happening(others, log->others.items[i]);
    print_json(root);
}

#include "try/edit.h"

#include "base/text.h"
#include "timing/wording.h"

#include <inttypes.h>

/* An interval holds for one look, so there are few: each after twice the launches. */
#define FIRST_LOOK 64u
#define LAST_LOOK 50000u /* by which `inconclusive` is the answer */

static const char *keep(const struct edit *edit, const char *text)
{
    return text ? arena_strdup(edit->arena, text) : NULL;
}

static struct kernel_check *find_kernel(const struct edit *edit, const char *function)
{
    for (size_t i = 0; i < edit->kernels.count; i++)
        if (text_equal(edit->kernels.items[i]->function, function))
            return edit->kernels.items[i];
    return NULL;
}

static struct kernel_check *kernel_for(struct edit *edit, const char *function)
{
    struct kernel_check *kernel = find_kernel(edit, function);

    if (!kernel) {
        kernel = ARENA_NEW(edit->arena, struct kernel_check, 1);
        kernel->function = keep(edit, function);
        LIST_PUSH(edit->arena, edit->kernels, kernel);
    }
    return kernel;
}

static unsigned position_among(const char *const *names, unsigned count, const char *name)
{
    unsigned position = 0;

    while (position + 1 < count && !(name && text_equal(names[position], name)))
        position++;
    return position;
}

static void add_result(struct edit *edit, struct kernel_check *kernel, json_object *result)
{
    const enum verdict verdict = position_among(verdict_names, VERDICTS, json_get_text(result, "verdict"));
    const struct launch_shape given = shape_from_json(result);
    const char *shape = shape_text(edit->arena, &given), *reason = json_get_text(result, "reason");
    void **slot = table_slot(edit->arena, &kernel->by_shape, span_of_text(shape));

    if (!*slot)
        LIST_PUSH(edit->arena, kernel->shapes, *slot = ARENA_NEW(edit->arena, struct shape_check, 1));

    struct shape_check *check = *slot;
    reason = reason ? arena_printf(edit->arena, "%s (launch %" PRIu64 " of %s)", reason,
                                   json_get_integer(result, "launch"), shape)
                    : NULL;
    if (!kernel->counts[verdict]++)
        kernel->reasons[verdict] = reason;
    check->passed |= verdict_passes(verdict);
    check->unchecked = verdict == UNCHECKED ? reason : check->unchecked;
}

static struct kernel_time time_of_replay(json_object *summary)
{
    json_object *interval = json_get(summary, "interval");
    struct kernel_time time = {
        TIMED_IN_REPLAY,
        {.has_interval = json_length(interval) == 2,
         .ratio = json_get_number(summary, "ratio"),
         .verdict = position_among(ab_verdict_names, AB_SLOWER + 1, json_get_text(summary, "speed"))},
        json_get_number(summary, "original_us"),
        .replacement_us = json_get_number(summary, "replacement_us")};

    if (time.judgement.has_interval) {
        time.judgement.low = json_object_get_double(json_object_array_get_idx(interval, 0));
        time.judgement.high = json_object_get_double(json_object_array_get_idx(interval, 1));
    }
    return time;
}

static void add_names(const struct edit *edit, text_list *list, json_object *names)
{
    for (size_t i = 0; i < json_length(names); i++) {
        const char *name = json_object_get_string(json_object_array_get_idx(names, i));

        if (!text_is_among(name, list))
            LIST_PUSH(edit->arena, *list, keep(edit, name));
    }
}

static void add_summary(struct edit *edit, json_object *summary)
{
    const char *function = json_get_text(summary, "function");
    struct kernel_check *kernel = function ? kernel_for(edit, function) : NULL;

    if (!kernel)
        edit->remark = keep(edit, json_get_text(summary, "reason"));
    else if (!kernel->time.source && json_get_number(summary, "ratio") > 0)
        kernel->time = time_of_replay(summary);
    edit->keeps_state |= json_object_get_boolean(json_get(summary, "keeps_state"));
    add_names(edit, &edit->changed, json_get(summary, "unrecorded"));
    add_names(edit, &edit->missed, json_get(summary, "missed"));
}

bool edit_add_replay(struct edit *edit, struct span text)
{
    struct arena *scratch = arena_child(edit->arena);
    json_object *root = json_parse(scratch, text).value;
    json_object *results = json_get(root, "replays"), *summaries = json_get(root, "candidates");

    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_object_array_get_idx(results, i);
        const char *function = json_get_text(result, "function");

        if (function)
            add_result(edit, kernel_for(edit, function), result);
    }
    for (size_t i = 0; i < json_length(summaries); i++)
        add_summary(edit, json_object_array_get_idx(summaries, i));
    arena_release(scratch);
    return root;
}

void edit_forget_replays(struct edit *edit)
{
    edit->replayed = (struct table){0};
    for (size_t i = 0; i < edit->kernels.count; i++) {
        struct kernel_check *kernel = edit->kernels.items[i];

        memset(kernel->counts, 0, sizeof kernel->counts);
        kernel->by_shape = (struct table){0};
        kernel->shapes.count = 0;
    }
}

static void look_at_comparison(struct kernel_check *kernel, const struct kernel_result *result, bool final)
{
    const struct estimate estimate = result_estimate(result);
    const struct judgement judgement = judge(&estimate);
    const double launches = (double)(estimate.launches - estimate.unknown);

    if (kernel->time.source || (!final && estimate.timed < max64(kernel->next_look, FIRST_LOOK)))
        return;
    kernel->next_look = 2 * estimate.timed;
    if (judgement.verdict == AB_INCONCLUSIVE && !(judgement.has_interval && estimate.timed >= LAST_LOOK))
        return;
    kernel->time = (struct kernel_time){TIMED_IN_PROGRAM, judgement, estimate.totals.a / launches,
                                        .replacement_us = estimate.totals.b / launches};
    result_graph_gain(result, &kernel->time.graph);
}

static void add_happenings(struct edit *edit, struct kernel_check *kernel, const struct function_history *history)
{
    for (size_t i = 0; i < history->happenings.count; i++) {
        const struct happening *h = history->happenings.items[i];

        if (!kernel->left_out && text_equal(h->event, "unrecorded"))
            kernel->left_out = keep(edit, h->reason);
        if (!kernel->unswapped && text_equal(h->event, "refusal") && h->file && text_equal(h->file, edit->name))
            kernel->unswapped = keep(edit, h->reason);
    }
}

/* The program tells of a swap for each kernel that the edit changes, and the profile of each that runs. */
static bool changes(const struct edit *edit, const struct event_log *log, const char *function)
{
    const struct function_history *history = table_get(&log->histories, span_of_text(function));

    for (size_t i = 0; history && i < history->happenings.count; i++)
        if (text_equal(history->happenings.items[i]->event, "swap") && history->happenings.items[i]->file &&
            text_equal(history->happenings.items[i]->file, edit->name))
            return true;
    return text_is_among(function, &edit->changed);
}

void edit_add_events(struct edit *edit, const struct event_log *log, bool final)
{
    const result_list profile = event_log_results(log, false), comparisons = event_log_results(log, true);

    for (size_t i = 0; i < profile.count; i++)
        if (changes(edit, log, profile.items[i].function))
            kernel_for(edit, profile.items[i].function);
    for (size_t i = 0; i < comparisons.count; i++) {
        struct kernel_check *kernel = find_kernel(edit, comparisons.items[i].function);

        if (kernel && text_equal(comparisons.items[i].file, edit->name))
            look_at_comparison(kernel, &comparisons.items[i], final);
    }
    for (size_t i = 0; i < edit->kernels.count; i++) {
        const struct function_history *history =
            table_get(&log->histories, span_of_text(edit->kernels.items[i]->function));

        if (text_is_among(edit->kernels.items[i]->function, &edit->missed))
            edit->kernels.items[i]->left_out = "other code of that name ran too, to which the edit does not apply";
        if (history)
            add_happenings(edit, edit->kernels.items[i], history);
    }
}

/* A record that could not be checked is excused by another of its shape. */
enum verdict kernel_verdict(const struct kernel_check *kernel, const char **reason)
{
    static const enum verdict by_weight[] = {FAILED, DIFFERS, CLOSE, IDENTICAL, VACUOUS};
    const char *unchecked = NULL, *unused;

    reason = reason ? reason : &unused;
    for (size_t i = 0; !unchecked && i < kernel->shapes.count; i++)
        unchecked = kernel->shapes.items[i]->passed ? NULL : kernel->shapes.items[i]->unchecked;
    for (size_t i = 0; i < COUNT_OF(by_weight); i++)
        if (kernel->counts[by_weight[i]] && (by_weight[i] >= DIFFERS || !unchecked)) {
            *reason = kernel->reasons[by_weight[i]];
            return by_weight[i];
        }
    *reason = unchecked ? unchecked : kernel->left_out;
    return UNCHECKED;
}

enum verdict edit_verdict(const struct edit *edit)
{
    enum verdict worst = edit->error ? FAILED : edit->kernels.count ? IDENTICAL : UNCHECKED;

    for (size_t i = 0; i < edit->kernels.count; i++) {
        const enum verdict verdict = kernel_verdict(edit->kernels.items[i], NULL);

        worst = verdict > worst ? verdict : worst;
    }
    return worst;
}

bool edit_has_pass(const struct edit *edit)
{
    for (size_t i = 0; i < edit->kernels.count; i++)
        if (edit->kernels.items[i]->counts[IDENTICAL] || edit->kernels.items[i]->counts[CLOSE])
            return true;
    return false;
}

bool edit_is_timed(const struct edit *edit)
{
    for (size_t i = 0; i < edit->kernels.count; i++)
        if (!edit->kernels.items[i]->time.source)
            return false;
    return edit->kernels.count;
}

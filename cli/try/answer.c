#include "try/answer.h"

#include "base/buffer.h"
#include "base/output.h"
#include "code/filter.h"
#include "timing/wording.h"

#include <math.h>

#define NO_RECORD \
    "none of its launches was recorded; to record it from the start, give --record-kernels its name, or `*`"
#define NO_KERNEL "the program launched no kernel that it changes, or none while it could be recorded"

/* In a kernel's `told`, above its verdict. */
enum { TOLD_WAITING = 1 << 4, TOLD_UNSWAPPED = 2 << 4, TOLD_TIME = 3 << 4, TOLD_REASON = 4 << 4 };
enum { TOLD_GAPS = 1 << 3 };

static size_t count_passes(const struct kernel_check *kernel)
{
    return kernel->counts[IDENTICAL] + kernel->counts[CLOSE];
}

static void add_time(struct arena *arena, struct buffer *line, const struct kernel_check *kernel)
{
    const struct kernel_time *time = &kernel->time;

    buffer_printf(arena, line, "; %s, ", judgement_brief(arena, &time->judgement));
    if (time->graph.has_interval)
        buffer_printf(arena, line, "%s %s each %s graph", duration_text(arena, fabs(time->graph.gain_us)),
                      time->graph.gain_us < 0 ? "more for" : "of", duration_text(arena, time->graph.original_us));
    else
        buffer_printf(arena, line, "%s -> %s a launch", duration_text(arena, time->original_us),
                      duration_text(arena, time->replacement_us));
    if (time->source == TIMED_IN_REPLAY)
        buffer_printf(arena, line, "; the time is the replay's, since the program %s",
                      kernel->unswapped ? "cannot swap it in" : "ended before a verdict");
}

static const char *kernel_line(struct arena *arena, const struct kernel_check *kernel, bool final)
{
    const char *reason;
    const enum verdict verdict = kernel_verdict(kernel, &reason);
    const size_t passes = count_passes(kernel), others = kernel->counts[VACUOUS] + kernel->counts[UNCHECKED];
    struct buffer line = {0};

    buffer_printf(arena, &line, "%s: %s", short_name(arena, kernel->function), verdict_names[verdict]);
    if (!verdict_passes(verdict))
        return arena_printf(arena, "%s: %s", buffer_text(arena, &line), reason ? reason : NO_RECORD);
    buffer_printf(arena, &line, " on %zu launch%s", passes, passes == 1 ? "" : "es");
    if (others)
        buffer_printf(arena, &line, " (%zu more prove nothing)", others);
    if (kernel->time.source)
        add_time(arena, &line, kernel);
    else if (kernel->unswapped)
        buffer_printf(arena, &line, "; the program cannot swap it in, so its time comes at the end: %s",
                      kernel->unswapped);
    else if (!final)
        buffer_printf(arena, &line, "; timing it in the program");
    if (kernel->left_out)
        buffer_printf(arena, &line, "; some launches are not checked: %s", kernel->left_out);
    return buffer_text(arena, &line);
}

static void add_kernel(struct json object, const struct kernel_check *kernel)
{
    static const char *const sources[] = {NULL, "program", "replay"};
    const struct kernel_time *time = &kernel->time;
    const char *reason;

    json_add_text(object, "function", kernel->function);
    json_add_text(object, "verdict", verdict_names[kernel_verdict(kernel, &reason)]);
    json_add_text_or_null(object, "reason", reason);
    json_add_integer(object, "launches", count_passes(kernel));
    json_add_text_or_null(object, "left_out", kernel->left_out);
    json_add_text_or_null(object, "timed_in", sources[time->source]);
    judgement_to_json(object, &time->judgement);
    json_add_text_or_null(object, "speed", time->source ? ab_verdict_names[time->judgement.verdict] : NULL);
    json_add_number(object, "original_us", time->source ? time->original_us : NAN);
    json_add_number(object, "replacement_us", time->source ? time->replacement_us : NAN);
    json_add_number(object, "graph_us", time->graph.has_interval ? time->graph.original_us : NAN);
    json_add_number(object, "graph_gain_us", time->graph.has_interval ? time->graph.gain_us : NAN);
}

static const char *why_no_kernel(const struct edit *edit)
{
    return edit->error ? edit->error : edit->kernels.count ? NULL : edit->remark ? edit->remark : NO_KERNEL;
}

static void print_as_json(const struct edit *edit, const struct answer *answer)
{
    struct arena *scratch = arena_child(edit->arena);
    const struct json root = json_new(scratch);

    json_add_text(root, "source", answer->source);
    json_add_integer(root, "edit", edit->number);
    json_add_text(root, "verdict", verdict_names[edit_verdict(edit)]);
    json_add_text_or_null(root, "reason", why_no_kernel(edit));
    json_add_text_or_null(root, "file", answer->file);

    const struct json kernels = json_add_array(root, "kernels");
    for (size_t i = 0; i < edit->kernels.count; i++)
        add_kernel(json_add_object(kernels, NULL), edit->kernels.items[i]);
    fputs(json_format(root, false), stdout);
    fflush(stdout);
    arena_release(scratch);
}

/* 0 while there is nothing to say yet. */
static unsigned state_to_tell(const struct kernel_check *kernel, enum verdict of_edit, bool final)
{
    const char *reason;
    const enum verdict verdict = kernel_verdict(kernel, &reason);

    if (!verdict_passes(verdict))
        return final || (reason && verdict != VACUOUS) ? TOLD_REASON + verdict : 0;
    if (of_edit >= DIFFERS)
        return 0;
    return (kernel->time.source || final ? TOLD_TIME
            : kernel->unswapped          ? TOLD_UNSWAPPED
                                         : TOLD_WAITING) +
           verdict + (kernel->left_out ? TOLD_GAPS : 0);
}

bool answer_news(struct edit *edit, const struct answer *answer)
{
    const enum verdict verdict = edit_verdict(edit);
    bool any = answer->final && !edit->kernels.count;

    if (any && !answer->json)
        print_aside("%s: unchecked: %s", answer->source, why_no_kernel(edit));
    for (size_t i = 0; i < edit->kernels.count; i++) {
        struct kernel_check *kernel = edit->kernels.items[i];
        const unsigned state = state_to_tell(kernel, verdict, answer->final);

        if (!state || state == kernel->told)
            continue;
        kernel->told = state;
        any |= state >= TOLD_UNSWAPPED;
        if (!answer->json)
            (state >= TOLD_UNSWAPPED ? print_aside : print_message)("%s",
                                                                    kernel_line(edit->arena, kernel, answer->final));
    }
    if (any && answer->json)
        print_as_json(edit, answer);
    return any;
}

void answer_error(const struct edit *edit, const struct answer *answer)
{
    char *rest = arena_strdup(edit->arena, edit->error);

    if (answer->json)
        print_as_json(edit, answer);
    for (const char *line; !answer->json && (line = strsep(&rest, "\n"));)
        if (line[0])
            print_aside("%s", line);
}

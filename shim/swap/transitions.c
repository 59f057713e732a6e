#include "swap/transitions.h"

#include "base/hash.h"
#include "host/guest.h"
#include "host/lock.h"
#include "host/process.h"
#include "replacements/fates.h"
#include "report/events.h"
#include "report/log.h"

struct news {
    const struct outcome *subject;
    bool reverts;
    uint64_t number; /* among this process's changes; 0 during a load, which may be repeated without end */
};

static void remember(const outcome_list *outcomes, enum outcome_kind kind, const char *reason)
{
    for (size_t i = 0; i < outcomes->count; i++) {
        struct outcome outcome = outcomes->items[i];

        outcome.kind = kind;
        outcome.reason = reason;
        fate_remember(&outcome);
    }
}

static bool say_running(struct arena *arena, void *context, struct error *err)
{
    const struct news *news = context;
    const struct outcome *subject = news->subject;
    const char *number = news->number ? arena_printf(arena, ", change %" PRIu64, news->number) : "";

    (void)err;
    if (news->reverts)
        say(LOG_INFO, "%s: %s reverted to the program's own code%s", subject->file, subject->function, number);
    else
        say(LOG_INFO, "%s; %s (version " HASH_FORMAT "%s)", outcome_text(arena, subject),
            process_if_started()->ab ? "it now alternates with the original"
            : news->number           ? "swapped live"
                                     : "its second module is loaded",
            subject->file_hash, number);
    return true;
}

void tell_running(const struct outcome *subject, const outcome_list *outcomes, bool at_load)
{
    static _Atomic uint64_t changes;
    struct news news = {subject, !outcomes->count, at_load ? 0 : ++changes};
    struct error err;

    remember(outcomes, OUTCOME_SPLICED, NULL);
    event_change(news.reverts ? "revert" : "swap", subject, news.number);
    if (!arena_run_once(say_running, &news, &err))
        say(LOG_WARN, "%s: %s has changed, and the details were lost: %s", subject->file, subject->function, err.text);
}

const char *way_out_of_swapping(const struct outcome *subject)
{
    return own_shape_is_given(&subject->shape)
               ? "a file with a launch shape of its own cannot be applied at load instead"
               : "a new run without `ab` applies the change at load";
}

void tell_refused(const struct outcome *subject, const outcome_list *outcomes, const char *reason)
{
    struct outcome refusal = *subject;
    struct error line;

    error_set(&line, ERROR_REFUSED, "%s", reason);
    error_add_way_out(&line, way_out_of_swapping(subject));
    refusal.kind = OUTCOME_REFUSED;
    refusal.reason = line.text;
    remember(outcomes, OUTCOME_REFUSED, line.text);
    event_outcome("refusal", &refusal);
    say_up_to(1, subject->file_hash, LOG_ERROR, "%s: %s not %s: %s", subject->file, subject->function,
              outcomes->count ? "swapped" : "reverted", line.text);
}

enum swap_state transition(struct second_image *image, enum swap_event event)
{
    const struct outcome *subject = &image->subject;

    lock_take(LOCK_REGISTRY);
    const enum swap_state before = image->state, after = image->state = swap_state_after(before, event);
    lock_drop(LOCK_REGISTRY);
    if (after != before && after == SWAP_RUNNING)
        tell_running(subject, &image->outcomes, image->at_load);
    if (after != before && after == SWAP_WAITING) {
        remember(&image->outcomes, OUTCOME_MISSED, "the kernel was not launched while the file was there");
        say_up_to(1, subject->file_hash, LOG_INFO, "%s: %s changes at its next launch", subject->file,
                  subject->function);
    }
    return after;
}

void transition_fails(struct second_image *image, const char *reason)
{
    const struct host_state host = host_state_save();
    struct error line;

    error_set(&line, ERROR_REFUSED, "%s%s", reason,
              transition(image, SWAP_FAILS) == SWAP_REFUSED ? "" : "; the kernel that the program loaded runs instead");
    tell_refused(&image->subject, &image->outcomes, line.text);
    host_state_restore(host);
}

#include "replacements/current.h"

#include "base/text.h"
#include "host/libelf_loader.h"
#include "host/lock.h"
#include "replacements/overwrites.h"
#include "report/events.h"
#include "report/log.h"

/* LOCK_NOTES. */
static struct snapshot *current;
static int64_t current_taken_at;

static atomic_bool had_files;

static bool holds_for_the_run(enum option_id id)
{
    return id != OPTION_CONFIG && id != OPTION_DIR && id != OPTION_FIX_SMEM && id != OPTION_STRICT;
}

static bool texts_differ(const char *a, const char *b)
{
    return a && b ? !text_equal(a, b) : a != b;
}

static bool setting_differs(const struct settings *a, const struct settings *b, enum option_id id)
{
    const struct setting *one = &a->of[id], *other = &b->of[id];

    return one->number != other->number || texts_differ(one->path, other->path) || texts_differ(one->text, other->text);
}

static void announce_late_settings(const struct settings *running, const struct settings *edited)
{
    for (enum option_id id = 0; id < OPTIONS; id++) {
        const bool follows_ab = id == OPTION_LIVE && setting_differs(running, edited, OPTION_AB);

        /* As an error, so that it is seen at any `log`. */
        if (holds_for_the_run(id) && !follows_ab && setting_differs(running, edited, id))
            say_once(LOG_ERROR, "`%s` has changed in the configuration, which takes effect at the program's next start",
                     option_specs[id].key);
    }
}

static void announce(const struct process *process, const struct snapshot *snapshot)
{
    if (snapshot->rules.list.count)
        had_files = true;
    if (!snapshot->config->problem) {
        announce_late_settings(&process->settings, &snapshot->config->settings);
    } else if (!snapshot->config->delay) {
        say(LOG_ERROR, "%s; no replacement applies under this configuration", snapshot->config->problem);
        event_note("problem", snapshot->config->problem);
    }
    for (size_t i = 0; i < snapshot->warnings.count; i++) {
        say_once(LOG_WARN, "%s", snapshot->warnings.items[i]);
        event_note("problem", snapshot->warnings.items[i]);
    }
}

/* Once each time that something is delayed. A save that ends in time is not worth a line. */
static void announce_delays(const struct snapshot *snapshot, bool done_waiting)
{
    static _Atomic int64_t latest_said; /* its `since` */

    for (size_t i = 0; i < snapshot->delayed.count; i++) {
        const struct delayed *delayed = &snapshot->delayed.items[i];

        if (!done_waiting && delayed->delay != DELAY_CHANGED && delayed_is_worth_waiting_for(delayed))
            continue;

        const enum log_level level = snapshot->incomplete ? LOG_ERROR : LOG_WARN;
        int64_t latest = latest_said;
        if (delayed->since > latest && atomic_compare_exchange_strong(&latest_said, &latest, delayed->since)) {
            say(level, "%s", delayed->text);
            event_note("problem", delayed->text);
        } else {
            say_once(level, "%s", delayed->text);
        }
    }
}

static struct snapshot *retain_current(void)
{
    lock_take(LOCK_NOTES);
    struct snapshot *snapshot = current ? snapshot_retain(current) : NULL;
    lock_drop(LOCK_NOTES);
    return snapshot;
}

/*
 * Threads take snapshots side by side, without a lock. The one that began last is kept. False if `fresh` fell back on
 * versions that another thread has since replaced.
 */
static bool publish(const struct process *process, struct snapshot *fresh, const struct snapshot *previous,
                    int64_t began)
{
    struct snapshot *replaced = NULL;

    lock_take(LOCK_NOTES);
    const bool overtaken =
        fresh->delayed.count && current && (!previous || previous->fingerprint != current->fingerprint);
    const bool news = !current || current->fingerprint != fresh->fingerprint;
    if (!overtaken && began >= current_taken_at) {
        replaced = current;
        current = snapshot_retain(fresh);
        current_taken_at = began;
    }
    lock_drop(LOCK_NOTES);
    snapshot_release(replaced);
    if (!overtaken && news)
        announce(process, fresh);
    return !overtaken;
}

struct snapshot *snapshot_without_waiting(const struct process *process)
{
    for (;;) {
        struct snapshot *previous = retain_current(), *fresh;
        struct error err;

        if (previous && !snapshot_directory_changed(previous) && !overwrites_found(previous))
            return previous;

        const int64_t began = clock_ns(CLOCK_MONOTONIC);
        if (!libelf_open(&err) || !(fresh = snapshot_take_now(&process->environment, previous, &err))) {
            say_once(LOG_ERROR, "the replacements cannot be read, so for now %s: %s",
                     previous ? "they stay as they were" : "none applies", err.text);
            return previous;
        }
        fresh->rules.control = process->ab;

        const bool published = publish(process, fresh, previous, began);
        snapshot_release(previous);
        if (published) {
            announce_delays(fresh, false);
            return fresh;
        }
        snapshot_release(fresh);
    }
}

struct snapshot *snapshot_for_load(const struct process *process)
{
    struct snapshot *snapshot = snapshot_without_waiting(process);

    if (!snapshot || !snapshot->delayed.count)
        return snapshot;

    const int64_t began = clock_ns(CLOCK_MONOTONIC);
    while (snapshot_awaits_writer(snapshot, began)) {
        source_pause();
        snapshot_release(snapshot);
        snapshot = snapshot_without_waiting(process);
    }
    announce_delays(snapshot, true);
    return snapshot;
}

bool snapshots_had_files(void)
{
    return had_files;
}

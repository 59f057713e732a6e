#include "replacements/store.h"

#include "host/libelf_loader.h"
#include "report/events.h"
#include "report/log.h"

#include <time.h>

#define FILES_ALWAYS_SEARCHED 16u
#define REST_BETWEEN_SEARCHES 16u /* times as long as the last one took */

static struct snapshot *current;
static uint64_t current_taken_at;
static _Atomic uint64_t next_search_at;

uint64_t monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static bool files_changed(const struct snapshot *snapshot, bool thorough, bool *searched)
{
    const uint64_t began = monotonic_ns();

    *searched = thorough || snapshot->files.count <= FILES_ALWAYS_SEARCHED || began >= next_search_at;
    if (!*searched)
        return false;

    const bool changed = snapshot_files_changed(snapshot);
    next_search_at = began + (monotonic_ns() - began) * REST_BETWEEN_SEARCHES;
    return changed;
}

static void announce(const struct snapshot *snapshot)
{
    if (snapshot->config->problem) {
        say(LOG_ERROR, "%s; no replacement applies under this configuration", snapshot->config->problem);
        event_note("problem", snapshot->config->problem);
    }
    for (size_t i = 0; i < snapshot->warnings.count; i++) {
        say_once(LOG_WARN, "%s", snapshot->warnings.items[i]);
        event_note("problem", snapshot->warnings.items[i]);
    }
}

/* Threads take snapshots side by side, without a lock. The one that began last is kept. */
static struct snapshot *refresh(const struct process *process, struct snapshot *previous)
{
    const uint64_t began = monotonic_ns();
    struct snapshot *fresh = NULL, *replaced = NULL;
    struct error err;

    if (!libelf_open(&err) || !(fresh = snapshot_take(&process->environment, previous, &err))) {
        say_once(LOG_ERROR, "the replacements cannot be read, so the program's own code is loaded: %s", err.text);
        return NULL;
    }
    shim_lock();
    const bool news = !current || current->fingerprint != fresh->fingerprint;
    if (began >= current_taken_at) {
        replaced = current;
        current = snapshot_retain(fresh);
        current_taken_at = began;
    }
    shim_unlock();
    snapshot_release(replaced);
    if (news)
        announce(fresh);
    return fresh;
}

struct snapshot *store_current(const struct process *process, bool thorough, bool *searched)
{
    shim_lock();
    struct snapshot *snapshot = current ? snapshot_retain(current) : NULL;
    shim_unlock();

    if (snapshot && !snapshot_directory_changed(snapshot) && !files_changed(snapshot, thorough, searched))
        return snapshot;

    struct snapshot *fresh = refresh(process, snapshot);
    snapshot_release(snapshot);
    *searched = true;
    return fresh;
}

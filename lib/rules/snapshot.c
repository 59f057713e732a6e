#include "rules/snapshot.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

#include <stdatomic.h>
#include <stdlib.h>

#define CONFIGURATION "" /* as the path of a struct delayed */
#define MOST_TRIES 3     /* at reading what keeps changing */

struct taking {
    struct snapshot *snapshot;
    const struct environment *environment;
    const struct snapshot *previous;
};

const struct delayed *snapshot_find_delayed(const struct snapshot *snapshot, const char *path)
{
    for (size_t i = 0; snapshot && i < snapshot->delayed.count; i++)
        if (text_equal(snapshot->delayed.items[i].path, path))
            return &snapshot->delayed.items[i];
    return NULL;
}

static void add_delayed(const struct taking *t, const char *path, enum delay delay, const char *cause, bool has_earlier)
{
    struct arena *arena = &t->snapshot->arena;
    const struct delayed *before = snapshot_find_delayed(t->previous, path);
    const bool goes_on = before && (before->delay == DELAY_MISSING) == (delay == DELAY_MISSING) &&
                         (before->delay == DELAY_ERROR) == (delay == DELAY_ERROR);

    LIST_PUSH(arena, t->snapshot->delayed,
              (struct delayed){path, delay, goes_on ? before->since : clock_ns(CLOCK_MONOTONIC),
                               arena_printf(arena, "%s; until it can be read, %s", cause,
                                            has_earlier ? "it stays as it was" : "loads go without it")});
    t->snapshot->incomplete |= !has_earlier;
}

static void add_warning(struct snapshot *snapshot, const char *text)
{
    LIST_PUSH(&snapshot->arena, snapshot->warnings, text);
    snapshot->fingerprint = hash_more(snapshot->fingerprint, span_of_text(text));
}

static bool config_is_unsettled(const struct config *config)
{
    for (size_t i = 0; i < config->sources.count; i++)
        if (config->sources.items[i].unsettled)
            return true;
    return false;
}

static struct stored_config *hold_config(const struct taking *t)
{
    struct arena *arena = &t->snapshot->arena;
    struct stored_config *old = t->previous && !t->previous->config->delay ? t->previous->stored_config : NULL;

    if (!old || config_is_unsettled(old->config) || config_is_stale(old->config)) {
        const struct delayed *before = snapshot_find_delayed(t->previous, CONFIGURATION);
        const bool gone_for_good = before && before->delay == DELAY_MISSING &&
                                   clock_ns(CLOCK_MONOTONIC) - before->since > LONGEST_WAIT_FOR_MISSING_NS;
        struct stored_config *fresh = stored_config_read(arena, t->environment, old, !gone_for_good);

        if (fresh->config->delay)
            add_delayed(t, CONFIGURATION, fresh->config->delay, fresh->config->problem, old);
        if (!fresh->config->delay || !old)
            return fresh;
    }
    stored_hold(arena, &old->stored);
    return old;
}

/* NULL if there is no version of it to use. */
static struct stored_file *hold_file(const struct taking *t, const char *path)
{
    struct arena *arena = &t->snapshot->arena;
    struct stored_file *old = t->previous ? table_get(&t->previous->files_by_path, span_of_text(path)) : NULL;

    if (!old || old->source.unsettled || source_file_changed(&old->source)) {
        struct stored_file *fresh = stored_file_read(arena, path, old);

        if (!fresh->delay)
            return fresh;
        add_delayed(t, fresh->source.path, fresh->delay,
                    arena_printf(arena, "%s: %s", fresh->replacement.name, fresh->replacement.problem),
                    old && !old->replacement.problem);
    }
    if (old)
        stored_hold(arena, &old->stored);
    return old;
}

static void add_file(const struct taking *t, const char *path)
{
    struct snapshot *snapshot = t->snapshot;
    struct arena *arena = &snapshot->arena;
    struct stored_file *file = hold_file(t, path);

    if (!file)
        return;

    const struct replacement *replacement = &file->replacement;
    const template_list *templates = table_get(&snapshot->config->templates_by_file, span_of_text(replacement->name));
    LIST_PUSH(arena, snapshot->files, file);
    *table_slot(arena, &snapshot->files_by_path, span_of_text(file->source.path)) = file;
    snapshot->unsettled |= file->source.unsettled;
    snapshot->fingerprint = hash_more(snapshot->fingerprint, span_of(&replacement->hash, sizeof replacement->hash));
    if (replacement->problem)
        add_warning(snapshot, arena_printf(arena, "%s: not used: %s", replacement->name, replacement->problem));
    rules_add(arena, &snapshot->rules, (struct rule){replacement, templates ? *templates : (template_list){0}});
}

/* Backups and files in the making end otherwise: x.cubin~, x.cubin.tmp, #x.cubin#. */
static bool is_replacement(const struct config *config, const char *name)
{
    return text_ends_with_any_case(name, ".cubin") || text_ends_with_any_case(name, ".fatbin") ||
           table_get(&config->templates_by_file, span_of_text(name));
}

static bool list_replacements(struct snapshot *snapshot, const char *path, text_list *paths, struct error *err)
{
    struct arena *arena = &snapshot->arena;
    struct source_file *directory = &snapshot->directory;
    text_list names = {0};

    /* A listing may leave out a name that is renamed onto meanwhile. */
    for (int tries = 0; !tries || (tries < MOST_TRIES && source_file_changed(directory)); tries++) {
        *directory = source_file_look(path);
        names.count = 0;
        if (directory->passing_errno) {
            errno = directory->passing_errno;
            return failed_by_errno(err, "%s: %m", path);
        }
        if (directory->exists && S_ISREG(directory->status.st_mode)) {
            LIST_PUSH(arena, *paths, path);
            return true;
        }
        if (!file_list_directory(arena, path, &names, err))
            return false;
    }
    for (size_t i = 0; i < names.count; i++)
        if (is_replacement(snapshot->config, names.items[i]))
            LIST_PUSH(arena, *paths, path_join(arena, path, names.items[i]));
    return true;
}

/* Of the previous snapshot's files, those that are not known to have gone. */
static void list_earlier_replacements(const struct taking *t, const char *directory, text_list *paths)
{
    const struct snapshot *previous = t->previous;

    if (!previous || !previous->directory.path || !text_equal(previous->directory.path, directory))
        return;
    for (size_t i = 0; i < previous->files.count; i++) {
        const struct source_file now = source_file_look(previous->files.items[i]->source.path);

        if (now.exists || now.passing_errno)
            LIST_PUSH(&t->snapshot->arena, *paths, now.path);
    }
}

static void add_directory(const struct taking *t, const char *directory)
{
    struct snapshot *snapshot = t->snapshot;
    text_list paths = {0};
    struct error err;
    const bool listed = list_replacements(snapshot, directory, &paths, &err);

    snapshot->unsettled |= snapshot->directory.unsettled;
    if (!listed && err.passing) {
        list_earlier_replacements(t, directory, &paths);
        add_delayed(t, directory, DELAY_ERROR, err.text, paths.count);
    } else if (!listed) {
        add_warning(snapshot,
                    arena_printf(&snapshot->arena, "%s; no replacement applies until it can be read", err.text));
    }
    for (size_t i = 0; i < paths.count; i++)
        add_file(t, paths.items[i]);
}

static bool take(struct arena *arena, void *context, struct error *err)
{
    const struct taking *t = context;
    struct snapshot *snapshot = t->snapshot;

    (void)arena, (void)err;
    snapshot->stored_config = hold_config(t);

    const struct config *config = snapshot->config = snapshot->stored_config->config;
    snapshot->rules.control = config->settings.of[OPTION_AB].number;
    snapshot->fingerprint = config->hash;
    snapshot->unsettled = config_is_unsettled(config);
    if (config->settings.of[OPTION_DIR].path && !config->problem)
        add_directory(t, config->settings.of[OPTION_DIR].path);
    return true;
}

static struct snapshot *take_once(const struct environment *environment, const struct snapshot *previous,
                                  struct error *err)
{
    static _Atomic uint64_t serials;
    struct taking t = {calloc(1, sizeof *t.snapshot), environment, previous};

    if (!t.snapshot) {
        error_set(err, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    t.snapshot->references = 1;
    t.snapshot->serial = ++serials;
    if (arena_run(&t.snapshot->arena, take, &t, err))
        return t.snapshot;
    snapshot_release(t.snapshot);
    return NULL;
}

static struct snapshot *retake(const struct environment *environment, struct snapshot *snapshot, struct error *err)
{
    struct snapshot *next = take_once(environment, snapshot, err);

    snapshot_release(snapshot);
    return next;
}

struct snapshot *snapshot_take_now(const struct environment *environment, const struct snapshot *previous,
                                   struct error *err)
{
    struct snapshot *snapshot = take_once(environment, previous, err);

    /* One who saves a pin and then its file must not get the file without the pin. */
    for (int tries = 1; snapshot && tries < MOST_TRIES && !snapshot_find_delayed(snapshot, CONFIGURATION) &&
                        config_is_stale(snapshot->config);
         tries++)
        snapshot = retake(environment, snapshot, err);
    return snapshot;
}

bool delayed_is_worth_waiting_for(const struct delayed *delayed)
{
    return delayed->delay != DELAY_ERROR && clock_ns(CLOCK_MONOTONIC) - delayed->since < LONGEST_WAIT_FOR_WRITER_NS;
}

bool snapshot_awaits_writer(const struct snapshot *snapshot, int64_t waiting_since)
{
    const int64_t waited = clock_ns(CLOCK_MONOTONIC) - waiting_since;

    for (size_t i = 0; waited < LONGEST_WAIT_FOR_WRITER_NS && i < snapshot->delayed.count; i++) {
        const struct delayed *delayed = &snapshot->delayed.items[i];

        /* However long a save has taken, it may be over now. */
        if (delayed_is_worth_waiting_for(delayed) || (delayed->delay == DELAY_QUIET && waited < 2 * QUIET_NS))
            return true;
    }
    return false;
}

static bool warn_of_delays(struct arena *arena, void *context, struct error *err)
{
    struct snapshot *snapshot = context;

    (void)err;
    for (size_t i = 0; i < snapshot->delayed.count; i++)
        LIST_PUSH(arena, snapshot->warnings, snapshot->delayed.items[i].text);
    return true;
}

struct snapshot *snapshot_take(const struct environment *environment, const struct snapshot *previous,
                               struct error *err)
{
    const int64_t began = clock_ns(CLOCK_MONOTONIC);
    struct snapshot *snapshot = snapshot_take_now(environment, previous, err);

    while (snapshot && snapshot_awaits_writer(snapshot, began)) {
        source_pause();
        snapshot = retake(environment, snapshot, err);
    }
    if (!snapshot || arena_run(&snapshot->arena, warn_of_delays, snapshot, err))
        return snapshot;
    snapshot_release(snapshot);
    return NULL;
}

/* The directory's own time stamp shows when a name is added to it. */
static bool is_absent_from_directory(const struct snapshot *snapshot, const struct source_file *source)
{
    return source->name_is_free && snapshot->directory.exists &&
           span_equal(span_of(source->path, (size_t)(path_base_name(source->path) - 1 - source->path)),
                      span_of_text(snapshot->directory.path));
}

bool snapshot_directory_changed(const struct snapshot *snapshot)
{
    if (snapshot->unsettled || snapshot->delayed.count)
        return true;
    for (size_t i = 0; i < snapshot->config->sources.count; i++) {
        const struct source_file *source = &snapshot->config->sources.items[i];

        if (!is_absent_from_directory(snapshot, source) && source_file_changed(source))
            return true;
    }
    return snapshot->directory.path && source_file_changed(&snapshot->directory);
}

bool snapshot_files_changed(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->files.count; i++)
        if (source_file_changed(&snapshot->files.items[i]->source))
            return true;
    return false;
}

struct snapshot *snapshot_retain(struct snapshot *snapshot)
{
    atomic_fetch_add(&snapshot->references, 1);
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot)
{
    if (snapshot && atomic_fetch_sub(&snapshot->references, 1) == 1) {
        arena_release(&snapshot->arena);
        free(snapshot);
    }
}

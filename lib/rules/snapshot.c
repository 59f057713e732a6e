#include "rules/snapshot.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "rules/trust.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* Time stamps move in steps of a few milliseconds, or on some file systems of whole seconds. */
#define SETTLING_NS INT64_C(12000000)
#define COARSE_SETTLING_NS INT64_C(2000000000)

struct stored_file {
    _Atomic unsigned references;
    struct arena arena;
    struct source_file source;
    bool unsettled;
    struct replacement replacement;
};

static bool is_unsettled(const struct source_file *source, const struct timespec *read_at)
{
    const struct timespec *changed = &source->status.st_ctim;
    const int64_t seconds = read_at->tv_sec - changed->tv_sec;

    return source->exists && llabs(seconds) < 10 &&
           llabs(seconds * 1000000000 + read_at->tv_nsec - changed->tv_nsec) <
               (changed->tv_nsec ? SETTLING_NS : COARSE_SETTLING_NS);
}

static void release_file(void *object)
{
    struct stored_file *file = *(struct stored_file **)object;

    if (file && atomic_fetch_sub(&file->references, 1) == 1) {
        arena_release(&file->arena);
        free(file);
    }
}

/* Messages put the file's name first themselves. */
static const char *cause_of(struct arena *arena, const struct error *err, const char *path)
{
    return arena_strdup(arena, err->text + (text_starts_with(err->text, path) ? strlen(path) + strlen(": ") : 0));
}

static bool read_file(struct arena *arena, void *context, struct error *err)
{
    struct stored_file *file = context;
    const char *path = arena_strdup(arena, file->source.path);
    struct span bytes = {0};
    struct stat opened;

    file->source.path = path;
    const bool usable =
        file_read(arena, path, LIMIT_IMAGE_BYTES, &bytes, &opened, err) && file_is_trusted(arena, path, &opened, err);
    /* An untrusted file's names still tell which load it was meant for. */
    file->replacement = replacement_from_bytes(arena, path_base_name(path), bytes);
    if (!usable) {
        file->replacement.problem = cause_of(arena, err, path);
        file->replacement.hash = hash_more(file->replacement.hash, span_of_text(err->text));
        file->replacement.donors.count = 0;
    }
    return true;
}

struct taking {
    struct snapshot *snapshot;
    const struct environment *environment;
    const struct snapshot *previous;
    struct timespec began;
};

static struct stored_file *hold_file(const struct taking *t, const char *path, struct error *err)
{
    struct arena *arena = &t->snapshot->arena;
    struct stored_file **held = arena_defer(arena, release_file, sizeof(struct stored_file *));
    struct stored_file *old = t->previous ? table_get(&t->previous->files_by_name, span_of_text(path)) : NULL;

    if (old && !old->unsettled && !source_file_changed(&old->source)) {
        atomic_fetch_add(&old->references, 1);
        return *held = old;
    }

    struct stored_file *file = *held = calloc(1, sizeof *file);
    if (!file)
        arena_exhausted(arena);
    file->references = 1;
    file->source = source_file_look(path);
    file->unsettled = is_unsettled(&file->source, &t->began);
    if (!arena_run(&file->arena, read_file, file, err))
        arena_exhausted(arena);
    return file;
}

static void add_file(const struct taking *t, const char *path, struct error *err)
{
    struct snapshot *snapshot = t->snapshot;
    struct arena *arena = &snapshot->arena;
    struct stored_file *file = hold_file(t, path, err);
    const struct replacement *replacement = &file->replacement;
    const template_list *templates = table_get(&snapshot->config->templates_by_file, span_of_text(replacement->name));

    LIST_PUSH(arena, snapshot->files, file);
    *table_slot(arena, &snapshot->files_by_name, span_of_text(file->source.path)) = file;
    snapshot->unsettled |= file->unsettled;
    snapshot->fingerprint = hash_more(snapshot->fingerprint, span_of(&replacement->hash, sizeof replacement->hash));
    if (replacement->problem)
        LIST_PUSH(arena, snapshot->warnings,
                  arena_printf(arena, "%s: not used: %s", replacement->name, replacement->problem));
    rules_add(arena, &snapshot->rules, (struct rule){replacement, templates ? *templates : (template_list){0}});
}

/* Backups and files in the making end otherwise: x.cubin~, x.cubin.tmp, #x.cubin#. */
static bool is_replacement(const struct config *config, const char *name)
{
    return text_ends_with_any_case(name, ".cubin") || text_ends_with_any_case(name, ".fatbin") ||
           table_get(&config->templates_by_file, span_of_text(name));
}

static void add_directory(const struct taking *t, const char *directory, struct error *err)
{
    struct snapshot *snapshot = t->snapshot;
    struct arena *arena = &snapshot->arena;
    text_list names = {0};

    snapshot->directory = source_file_look(directory);
    snapshot->unsettled |= is_unsettled(&snapshot->directory, &t->began);
    if (snapshot->directory.exists && S_ISREG(snapshot->directory.status.st_mode)) {
        add_file(t, directory, err);
        return;
    }
    if (!file_list_directory(arena, directory, &names, err)) {
        if (err->code == ERROR_MEMORY)
            arena_exhausted(arena);
        LIST_PUSH(arena, snapshot->warnings,
                  arena_printf(arena, "%s; no replacement applies until it can be read", err->text));
    }
    for (size_t i = 0; i < names.count; i++)
        if (is_replacement(snapshot->config, names.items[i]))
            add_file(t, path_join(arena, directory, names.items[i]), err);
}

static bool take(struct arena *arena, void *context, struct error *err)
{
    const struct taking *t = context;
    struct snapshot *snapshot = t->snapshot;
    struct config *config = config_load(arena, t->environment);
    const char *directory = config->settings.of[OPTION_DIR].path;

    config_load_references(arena, config);
    snapshot->config = config;
    snapshot->rules.control = config->settings.of[OPTION_AB].number;
    snapshot->fingerprint = config->hash;
    for (size_t i = 0; i < config->sources.count; i++)
        snapshot->unsettled |= is_unsettled(&config->sources.items[i], &t->began);
    if (directory && !config->problem)
        add_directory(t, directory, err);
    return true;
}

struct snapshot *snapshot_take(const struct environment *environment, const struct snapshot *previous,
                               struct error *err)
{
    struct taking t = {.snapshot = calloc(1, sizeof *t.snapshot), .environment = environment, .previous = previous};

    if (!t.snapshot) {
        error_set(err, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    t.snapshot->references = 1;
    clock_gettime(CLOCK_REALTIME, &t.began);
    if (arena_run(&t.snapshot->arena, take, &t, err))
        return t.snapshot;
    snapshot_release(t.snapshot);
    return NULL;
}

bool snapshot_directory_changed(const struct snapshot *snapshot)
{
    return snapshot->unsettled || (snapshot->directory.path && source_file_changed(&snapshot->directory));
}

bool snapshot_files_changed(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->files.count; i++)
        if (source_file_changed(&snapshot->files.items[i]->source))
            return true;
    return config_is_stale(snapshot->config);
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

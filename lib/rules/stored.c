#include "rules/stored.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "fatbin/image.h"
#include "rules/trust.h"

#include <stdatomic.h>
#include <stdlib.h>

#define NAMES_BYTES 512u /* about what a file needs beside its contents */

static void release(void *object)
{
    struct stored *stored = *(struct stored **)object;

    if (stored && atomic_fetch_sub(&stored->references, 1) == 1) {
        arena_release(&stored->arena);
        free(stored);
    }
}

void stored_hold(struct arena *holder, struct stored *stored)
{
    *(struct stored **)arena_defer(holder, release, sizeof(struct stored *)) = stored;
    atomic_fetch_add(&stored->references, 1);
}

/* Of a struct that opens with a struct stored. */
static void *new_stored(struct arena *holder, size_t size)
{
    struct stored **held = arena_defer(holder, release, sizeof(struct stored *));

    *held = calloc(1, size);
    if (!*held)
        arena_exhausted(holder);
    (*held)->references = 1;
    return *held;
}

static bool may_hold_cubins(struct span start)
{
    const enum image_kind kind = image_classify(start);

    return kind == IMAGE_CUBIN || kind == IMAGE_FATBIN;
}

/* Messages put the file's name first themselves. */
static const char *cause_of(const struct error *err, const char *path)
{
    return err->text + (text_starts_with(err->text, path) ? strlen(path) + strlen(": ") : 0);
}

static text_list copy_texts(struct arena *arena, const text_list *texts)
{
    text_list copy = {0};

    for (size_t i = 0; i < texts->count; i++)
        LIST_PUSH(arena, copy, arena_strdup(arena, texts->items[i]));
    return copy;
}

/* Its names still tell which load it was meant for. */
static struct replacement without_contents(struct arena *arena, const struct replacement *read, const char *problem)
{
    return (struct replacement){.name = read->name,
                                .hash = hash_more(read->hash, span_of_text(problem)),
                                .keys = copy_texts(arena, &read->keys),
                                .kernels = copy_texts(arena, &read->kernels),
                                .problem = arena_strdup(arena, problem)};
}

struct file_request {
    struct stored_file *file;
    const char *path;
    const struct stored_file *earlier;
};

static bool read_file(struct arena *arena, void *context, struct error *err)
{
    const struct file_request *request = context;
    struct stored_file *file = request->file;

    arena_reserve(arena, NAMES_BYTES);

    struct arena *contents = arena_child(arena);
    const char *path = arena_strdup(arena, request->path);
    struct source_reading reading = {path, request->earlier ? &request->earlier->source : NULL, LIMIT_IMAGE_BYTES,
                                     .is_wanted = may_hold_cubins};
    bool ok = source_read(contents, &reading, err) && source_is_trusted(arena, &reading, err);

    file->replacement =
        replacement_from_bytes(contents, path_base_name(path), reading.delay ? span_of(NULL, 0) : reading.bytes);
    if (ok && file->replacement.problem && reading.may_be_growing)
        ok = source_await(&reading, DELAY_QUIET, err);
    file->source = reading.source;
    file->delay = reading.delay;
    if (!ok || file->replacement.problem) {
        file->replacement =
            without_contents(arena, &file->replacement, ok ? file->replacement.problem : cause_of(err, path));
        arena_release(contents);
    }
    return true;
}

struct stored_file *stored_file_read(struct arena *holder, const char *path, const struct stored_file *earlier)
{
    struct file_request request = {new_stored(holder, sizeof(struct stored_file)), path, earlier};
    struct arena *arena = &request.file->stored.arena;
    struct error err;

    if (!arena_run(arena, read_file, &request, &err))
        arena_exhausted(holder);
    return request.file;
}

struct config_request {
    struct stored_config *stored;
    const struct environment *environment;
    const struct config *earlier;
    bool awaits_missing;
};

static bool read_config(struct arena *arena, void *context, struct error *err)
{
    const struct config_request *request = context;

    (void)err;
    request->stored->config = config_reload(arena, request->environment, request->earlier, request->awaits_missing);
    return true;
}

struct stored_config *stored_config_read(struct arena *holder, const struct environment *environment,
                                         const struct stored_config *earlier, bool awaits_missing)
{
    struct config_request request = {new_stored(holder, sizeof(struct stored_config)), environment,
                                     earlier ? earlier->config : NULL, awaits_missing};
    struct error err;

    if (!arena_run(&request.stored->stored.arena, read_config, &request, &err))
        arena_exhausted(holder);
    return request.stored;
}

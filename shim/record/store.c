#include "record/store.h"

#include "base/file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BLOCK_PATH "%s/" RECORD_BLOCK_DIRECTORY "/%s"

static const char *record_path(const struct record_store *store, unsigned number)
{
    return arena_printf(store->arena, "%s/%04u" RECORD_ENDING, store->directory, number);
}

static void remove_staging(void *object)
{
    const struct record_store *store = object;
    char path[PATH_MAX];

    for (size_t i = 0; i < store->staged.count; i++)
        if (snprintf(path, sizeof path, "%s/%s", store->staging, store->staged.items[i]) < PATH_MAX)
            unlink(path);
    if (store->staging)
        rmdir(store->staging);
}

struct record_store *record_store_open(struct arena *arena, const char *directory, struct error *err)
{
    struct record_store *store = arena_defer(arena, remove_staging, sizeof *store);

    *store = (struct record_store){arena, .directory = directory};
    if (!file_make_directory(arena, path_join(arena, directory, RECORD_BLOCK_DIRECTORY), 0700, err))
        return NULL;
    if (!(store->staging = mkdtemp(arena_printf(arena, "%s/.unfinished-XXXXXX", directory))))
        error_set(err, ERROR_INVALID, "%s: %m", directory);
    return store->staging ? store : NULL;
}

/* The size is compared, since a crash of the machine can leave a file empty. */
static bool is_there(const char *path, size_t size)
{
    struct stat status;

    return stat(path, &status) == 0 && (size_t)status.st_size == size;
}

bool record_store_block(struct record_store *store, struct span contents, struct block_id *id, struct error *err)
{
    struct arena *arena = store->arena;
    const char *name = block_id_text(arena, *id = block_id_of(contents));
    const char *staged = path_join(arena, store->staging, name);

    if (is_there(arena_printf(arena, BLOCK_PATH, store->directory, name), contents.size) ||
        is_there(staged, contents.size))
        return true;
    LIST_PUSH(arena, store->staged, name);
    store->staged_bytes += contents.size;
    /* Without the block's name, so that a full disk is one message. */
    return file_append(staged, contents, err) || invalid(err, "%s: %m", store->directory);
}

bool record_store_commit(struct record_store *store, const struct record *record, unsigned *number, struct error *err)
{
    static _Atomic unsigned last_number;
    struct arena *arena = store->arena;
    const struct span text = span_of_text(record_text(arena, record));

    for (; store->staged.count; store->staged.count--) {
        const char *name = store->staged.items[store->staged.count - 1];

        if (rename(path_join(arena, store->staging, name), arena_printf(arena, BLOCK_PATH, store->directory, name)))
            return invalid(err, "%s: %m", store->directory);
    }
    for (bool created = false; !created;)
        if (!file_create(arena, record_path(store, *number = ++last_number), text, &created, err))
            return false;
    return true;
}

void record_store_remove(struct record_store *store, unsigned number)
{
    unlink(record_path(store, number));
}

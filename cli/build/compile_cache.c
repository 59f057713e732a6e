#include "build/compile_cache.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "rules/trust.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_CACHED_BYTES ((off_t)1 << 30)

/* An entry is its parts, each after its 32-bit size, and then a hash of those. */
static const char *entry_path(struct arena *arena, uint64_t key)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");

    if (cache && cache[0] == '/')
        return arena_printf(arena, "%s/cubinshim/" HASH_FORMAT, cache, key);
    return home && home[0] ? arena_printf(arena, "%s/.cache/cubinshim/" HASH_FORMAT, home, key) : NULL;
}

bool compile_cache_get(struct arena *arena, uint64_t key, struct span *parts, size_t count)
{
    const char *path = entry_path(arena, key);
    struct span entry, size;
    struct stat status;
    struct error miss;

    if (!path || !file_read(arena, path, LIMIT_IMAGE_BYTES, &entry, &status, &miss) ||
        !file_is_trusted(arena, path, &status, &miss) || entry.size < sizeof key)
        return false;
    entry.size -= sizeof key;
    if (load64(entry.data + entry.size) != hash_more(key, entry))
        return false;
    for (size_t i = 0, at = 0; i < count; at += size.size + parts[i++].size)
        if (!span_slice(entry, at, sizeof(uint32_t), &size) ||
            !span_slice(entry, at + size.size, load32(size.data), &parts[i]))
            return false;
    utimensat(AT_FDCWD, path, NULL, 0);
    return true;
}

struct cached_file {
    const char *path;
    struct stat status;
};

static int compare_newest_first(const void *left, const void *right)
{
    const struct cached_file *a = left, *b = right;

    return (a->status.st_mtime < b->status.st_mtime) - (a->status.st_mtime > b->status.st_mtime);
}

static void drop_least_recently_used(struct arena *arena, const char *directory)
{
    text_list names = {0};
    struct error unlisted;
    off_t total = 0;

    file_list_directory(arena, directory, &names, &unlisted);

    struct cached_file *entries = ARENA_NEW(arena, struct cached_file, names.count);
    for (size_t i = 0; i < names.count; i++) {
        entries[i].path = path_join(arena, directory, names.items[i]);
        lstat(entries[i].path, &entries[i].status);
    }
    qsort(entries, names.count, sizeof *entries, compare_newest_first);
    for (size_t i = 0; i < names.count; i++) {
        total += entries[i].status.st_size;
        if (total > MOST_CACHED_BYTES)
            unlink(entries[i].path);
    }
}

void compile_cache_put(struct arena *arena, uint64_t key, const struct span *parts, size_t count)
{
    const char *path = entry_path(arena, key);
    struct buffer entry = {0};
    struct error unstored;

    for (size_t i = 0; i < count; i++) {
        buffer_append32(arena, &entry, (uint32_t)parts[i].size);
        buffer_append(arena, &entry, parts[i]);
    }

    const uint64_t hash = hash_more(key, buffer_span(entry));
    buffer_append(arena, &entry, span_of(&hash, sizeof hash));
    if (path && file_make_directory(arena, path_directory(arena, path), 0700, &unstored) &&
        file_replace(arena, path, buffer_span(entry), 0600, &unstored))
        drop_least_recently_used(arena, path_directory(arena, path));
}

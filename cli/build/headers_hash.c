#include "build/headers_hash.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"

#include <unistd.h>

/* A new file of that name in another of the directories could be found first. */
static uint64_t hash_rivals(struct arena *arena, uint64_t hash, const char *header, const text_list *directories)
{
    const char *name = path_base_name(header);

    for (size_t home = 0; home <= directories->count; home++) {
        if (home && !text_starts_with(header, directories->items[home - 1]))
            continue;
        if (home)
            name = header + strlen(directories->items[home - 1]);
        for (size_t i = 0; i < directories->count; i++)
            hash = hash * 3 + (access(arena_printf(arena, "%s/%s", directories->items[i], name), F_OK) == 0);
    }
    return hash;
}

/* The compiler does not list what it only asked for. */
static uint64_t hash_optional_headers(struct arena *arena, uint64_t hash, struct span text,
                                      const text_list *directories)
{
    static const char question[] = "__has_include";

    for (const char *at = (const char *)text.data; (at = strstr(at, question));) {
        at += strlen(question) + strspn(at + strlen(question), " (\"<");

        const char *name = arena_text(arena, span_of(at, strcspn(at, "\">)\n")));
        for (size_t i = 0; i < directories->count; i++)
            hash = hash * 3 + (access(path_join(arena, directories->items[i], name), F_OK) == 0);
    }
    return hash;
}

uint64_t headers_hash(struct arena *arena, struct span source, const text_list *headers, const text_list *directories,
                      const struct timespec *since)
{
    struct arena *scratch = arena_child(arena);
    uint64_t hash = hash_optional_headers(scratch, 1, source, directories);

    for (size_t i = 0; hash && i < headers->count; i++) {
        struct stat status;
        struct error gone;
        struct span text;

        if (!file_read(scratch, headers->items[i], LIMIT_IMAGE_BYTES, &text, &status, &gone) ||
            (since && file_time_is_before(*since, status.st_ctim)))
            hash = 0;
        else
            hash = hash_rivals(scratch, hash_optional_headers(scratch, hash_more(hash, text), text, directories),
                               headers->items[i], directories);
        arena_release(scratch);
    }
    return hash;
}

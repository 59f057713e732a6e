#include "doctor/loader.h"

#include "base/file.h"
#include "base/tools.h"
#include "rules/template.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#define SYSTEM_DIRECTORIES "/lib/" HOST_TRIPLET ":/usr/lib/" HOST_TRIPLET ":/lib64:/usr/lib64:/lib:/usr/lib"

struct library_cache {
    text_list names, paths;
};

/* ldconfig prints lines such as "\tlibz.so.1 (libc6,x86-64) => /lib/libz.so.1". */
static const struct library_cache *library_cache(struct examination *e)
{
    text_list command = {0};
    const char *listing;

    if (e->library_cache)
        return e->library_cache;
    e->library_cache = ARENA_NEW(e->arena, struct library_cache, 1);
    ARGUMENTS(e->arena, &command, "/sbin/ldconfig", "-p");
    tool_run(e->arena, &command, &listing);
    for (char *rest = arena_strdup(e->arena, listing), *line; (line = strsep(&rest, "\n"));) {
        const char *arrow = strstr(line, " => ");

        if (line[0] == '\t' && arrow) {
            LIST_PUSH(e->arena, e->library_cache->paths, arrow + strlen(" => "));
            LIST_PUSH(e->arena, e->library_cache->names,
                      arena_text(e->arena, span_of(line + 1, strcspn(line + 1, " "))));
        }
    }
    return e->library_cache;
}

/* NULL if it uses $ORIGIN and there is none. */
static const char *expand(struct arena *arena, const char *text, const char *origin)
{
    const char *const tokens[][2] = {
        {"$ORIGIN", origin}, {"${ORIGIN}", origin}, {"$LIB", "lib/" HOST_TRIPLET}, {"${LIB}", "lib/" HOST_TRIPLET}};
    struct buffer out = {0};

    while (*text) {
        size_t i = 0;

        while (i < COUNT_OF(tokens) && !text_starts_with(text, tokens[i][0]))
            i++;
        if (i < COUNT_OF(tokens) && !tokens[i][1])
            return NULL;
        buffer_append(arena, &out, i < COUNT_OF(tokens) ? span_of_text(tokens[i][1]) : span_of(text, 1));
        text += i < COUNT_OF(tokens) ? strlen(tokens[i][0]) : 1;
    }
    return out.size ? buffer_text(arena, &out) : ".";
}

static void add_directories(struct arena *arena, const char *list, const char *origin, text_list *directories)
{
    char *rest = list && list[0] ? arena_strdup(arena, list) : NULL;

    for (const char *item; (item = strsep(&rest, ":"));)
        if ((item = expand(arena, item, origin)))
            LIST_PUSH(arena, *directories, item);
}

/* Here, unlike in a RUNPATH, a semicolon separates too. */
static const char *library_path(struct arena *arena)
{
    const char *value = getenv("LD_LIBRARY_PATH");
    char *list = arena_strdup(arena, value ? value : "");

    for (char *at = list; (at = strchr(at, ';'));)
        *at = ':';
    return list;
}

/* Those that come before the cache. An RPATH serves all that the file brings in, and a RUNPATH only the file. */
static text_list first_directories(struct arena *arena, const struct needer *needer)
{
    const struct needer *root = needer;
    text_list directories = {0};

    while (root->parent)
        root = root->parent;
    for (const struct needer *n = needer; n && !needer->dynamic.runpath; n = n->parent)
        if (!n->dynamic.runpath)
            add_directories(arena, n->dynamic.rpath, n->origin, &directories);
    add_directories(arena, library_path(arena), root->origin, &directories);
    add_directories(arena, needer->dynamic.runpath, needer->origin, &directories);
    return directories;
}

/* The loader passes over a file for another kind of processor, but stops at one that is no library at all. */
static bool fits(struct arena *arena, const char *path, unsigned machine)
{
    struct arena *scratch = arena_child(arena);
    struct error unreadable;
    struct span bytes;
    const bool taken = access(path, R_OK) == 0 &&
                       !(input_map_file(scratch, path, &bytes, &unreadable) && is_for_another_machine(bytes, machine));

    arena_release(scratch);
    return taken;
}

static text_list candidates(struct examination *e, struct arena *arena, const struct needer *needer, const char *name)
{
    const struct library_cache *cache = library_cache(e);
    const text_list first = first_directories(arena, needer);
    text_list last = {0}, paths = {0};

    if (strchr(name, '/')) {
        add_directories(arena, name, needer->origin, &paths);
        return paths;
    }
    for (size_t i = 0; i < first.count; i++)
        LIST_PUSH(arena, paths, path_join(arena, first.items[i], name));
    if (needer->dynamic.ignores_system)
        return paths;
    for (size_t i = 0; i < cache->names.count; i++)
        if (text_equal(cache->names.items[i], name))
            LIST_PUSH(arena, paths, cache->paths.items[i]);
    add_directories(arena, SYSTEM_DIRECTORIES, NULL, &last);
    for (size_t i = 0; i < last.count; i++)
        LIST_PUSH(arena, paths, path_join(arena, last.items[i], name));
    return paths;
}

/* Without the `..` that $ORIGIN brings, but still under the name that was asked for. */
static const char *tidy(struct arena *arena, const char *path)
{
    const char *directory = strstr(path, "/..") ? path_resolve(arena, path_directory(arena, path)) : NULL;

    return arena_strdup(arena, directory ? path_join(arena, directory, path_base_name(path)) : path);
}

static text_list find(struct examination *e, const struct needer *needer, const char *name, size_t most)
{
    struct arena *scratch = arena_child(e->arena);
    const text_list paths = candidates(e, scratch, needer, name);
    text_list found = {0};

    for (size_t i = 0; i < paths.count && found.count < most; i++)
        if (fits(scratch, paths.items[i], needer->dynamic.machine))
            LIST_PUSH(e->arena, found, tidy(e->arena, paths.items[i]));
    arena_release(scratch);
    return found;
}

const char *loader_find(struct examination *e, const struct needer *needer, const char *name)
{
    const text_list found = find(e, needer, name, 1);

    return found.count ? found.items[0] : NULL;
}

text_list loader_find_all(struct examination *e, const char *name)
{
    return find(e, &(struct needer){.dynamic.machine = HOST_MACHINE}, name, SIZE_MAX);
}

static void add_matches(struct arena *arena, const char *directories, const char *prefix, text_list *found)
{
    glob_t paths = {0};

    glob(arena_printf(arena, "%s/%s*", directories, glob_for_name(arena, prefix)), 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++)
        LIST_PUSH(arena, *found, arena_strdup(arena, paths.gl_pathv[i]));
    globfree(&paths);
}

text_list loader_find_similar(struct examination *e, const struct needer *needer, const char *prefix)
{
    const struct library_cache *cache = library_cache(e);
    const text_list directories = first_directories(e->arena, needer);
    const char *home = getenv("CUDA_HOME");
    text_list found = {0};

    for (size_t i = 0; i < directories.count; i++)
        add_matches(e->arena, glob_for_name(e->arena, directories.items[i]), prefix, &found);
    for (size_t i = 0; i < cache->names.count; i++)
        if (text_starts_with(cache->names.items[i], prefix) && fits(e->arena, cache->paths.items[i], HOST_MACHINE))
            LIST_PUSH(e->arena, found, cache->paths.items[i]);
    if (home && home[0])
        add_matches(e->arena, arena_printf(e->arena, "%s/lib*", glob_for_name(e->arena, home)), prefix, &found);
    add_matches(e->arena, "/usr/local/cuda*/lib*", prefix, &found);
    return found;
}

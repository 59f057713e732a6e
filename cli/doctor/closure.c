#include "doctor/closure.h"

#include "base/file.h"
#include "doctor/machine.h"

#include <stdlib.h>

struct walk_of_needs {
    struct examination *e;
    struct library_files *files;
    struct arena *scratch;
    struct table preloaded; /* paths, by the names that they answer to */
    struct table settled;   /* names */
    LIST(const struct needer *) queue;
    struct closure closure;
};

const char *cuda_prefix(const char *name)
{
    static const char *const prefixes[] = {"libcudart.so.", "libcublas.so.",    "libcublasLt.so.", "libcufft.so.",
                                           "libcurand.so.", "libnvrtc.so.",     "libcusolver.so.", "libcusparse.so.",
                                           "libcupti.so.",  "libnvJitLink.so.", "libcudnn.so."};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(name, prefixes[i]))
            return prefixes[i];
    return NULL;
}

const struct dynamic *library_read(struct arena *arena, struct library_files *files, const char *path)
{
    struct dynamic *library = table_get(&files->by_path, span_of_text(path));

    if (!library) {
        library = ARENA_NEW(arena, struct dynamic, 1);
        *library = dynamic_read_file(arena, path);
        *table_slot(arena, &files->by_path, span_of_text(arena_strdup(arena, path))) = library;
    }
    return library;
}

/* CUDA's libraries give their symbols the SONAME as a version, so the loader refuses one under another's name. */
enum fitness library_fitness(const struct dynamic *library, const char *name)
{
    const char *prefix = cuda_prefix(name);

    if (!library->loadable || library->machine != HOST_MACHINE)
        return LIBRARY_BROKEN;
    if (prefix && library->soname && text_starts_with(library->soname, prefix) &&
        strtoul(library->soname + strlen(prefix), NULL, 10) != strtoul(name + strlen(prefix), NULL, 10))
        return LIBRARY_OF_ANOTHER_VERSION;
    return LIBRARY_FITS;
}

static void add_preload(struct walk_of_needs *w, const char *name, const char *path)
{
    void **slot = table_slot(w->scratch, &w->preloaded, span_of_text(name));

    if (!*slot)
        *slot = arena_strdup(w->e->arena, path);
}

static void find_preloads(struct walk_of_needs *w, const struct needer *root)
{
    const text_list names = machine_preloads(w->scratch);

    for (size_t i = 0; i < names.count; i++) {
        const char *path = loader_find(w->e, root, names.items[i]);
        const struct dynamic *library = path ? library_read(w->e->arena, w->files, path) : NULL;

        if (!library || !library->loadable)
            continue;
        add_preload(w, names.items[i], path);
        if (library->soname)
            add_preload(w, library->soname, path);
    }
}

static void resolve(struct walk_of_needs *w, const struct needer *needer, const char *name)
{
    struct arena *arena = w->e->arena;
    const char *preloaded = table_get(&w->preloaded, span_of_text(name));
    struct dependency dependency = {name, needer, preloaded ? preloaded : loader_find(w->e, needer, name),
                                    .fitness = LIBRARY_ABSENT};
    const struct dynamic *library = dependency.path ? library_read(arena, w->files, dependency.path) : NULL;

    if (library) {
        dependency.soname = library->soname;
        dependency.fitness = library_fitness(library, name);
    }
    LIST_PUSH(arena, w->closure.dependencies, dependency);
    if (!library || dependency.fitness != LIBRARY_FITS || !needer->origin)
        return;

    const struct needer next = {dependency.path, path_directory(arena, dependency.path), *library, needer};
    LIST_PUSH(w->scratch, w->queue, arena_copy(arena, span_of(&next, sizeof next)));
    if (library->soname)
        table_add(w->scratch, &w->settled, span_of_text(library->soname));
}

struct closure closure_of(struct examination *e, struct library_files *files, const struct needer *root)
{
    struct walk_of_needs w = {e, files, .scratch = arena_child(e->arena)};

    find_preloads(&w, root);
    if (root->dynamic.soname)
        table_add(w.scratch, &w.settled, span_of_text(root->dynamic.soname));
    LIST_PUSH(w.scratch, w.queue, root);
    for (size_t i = 0; i < w.queue.count; i++) {
        const struct needer *needer = w.queue.items[i];

        for (size_t j = 0; j < needer->dynamic.needed.count; j++) {
            const char *name = needer->dynamic.needed.items[j];
            /* The driver is the machine's, and has its own findings. */
            const bool is_driver = text_equal(name, "libcuda.so.1");

            w.closure.uses_cuda |= is_driver || cuda_prefix(name);
            if (!is_driver && table_add(w.scratch, &w.settled, span_of_text(name)))
                resolve(&w, needer, name);
        }
    }
    arena_release(w.scratch);
    return w.closure;
}

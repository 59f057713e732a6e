#include "doctor/needs.h"

#include "base/file.h"

#include <fts.h>

#define NAMES_LISTED 6
#define NEEDERS_LISTED 3

/* A name that some root does not resolve, and what there is in its place. */
struct missing {
    const char *name;
    const char *unreached;                       /* a copy that would do; or NULL */
    const char *other;                           /* of another CUDA version; or NULL */
    bool at_hand;                                /* in what was searched, or found by another root */
    const struct dependency *failing, *doubtful; /* the first of each; or NULL */
    text_list needers;                           /* that fail */
};

void needs_add(struct needs *needs, const struct needer *needer, struct span bytes)
{
    struct arena *arena = needs->e->arena;
    const struct dynamic *dynamic = &needer->dynamic;

    runtime_check(needs->e, needer, bytes, &needs->late);
    if (needer->parent || dynamic->machine != HOST_MACHINE)
        return;
    if (!needer->origin && library_fitness(dynamic, path_base_name(needer->path)) == LIBRARY_FITS)
        LIST_PUSH(arena, needs->packed, needer->path);

    const struct root root = {needer, dynamic->is_program && embeds_runtime(bytes),
                              closure_of(needs->e, &needs->files, needer)};
    LIST_PUSH(arena, needs->roots, root);
}

void needs_note_file(struct needs *needs, const char *path)
{
    needs->of_python |= text_ends_with_any_case(path, ".py") || strstr(path, "-packages/");
    if (strstr(path_base_name(path), ".so"))
        LIST_PUSH(needs->e->arena, needs->present, arena_strdup(needs->e->arena, path));
}

static struct span real_path(struct arena *arena, const char *path)
{
    const char *real = path_resolve(arena, path);

    return span_of_text(real ? real : path);
}

static void note_resolved(struct needs *needs, const struct needer *root, const struct dependency *dependency)
{
    struct arena *arena = needs->e->arena;

    *table_slot(arena, &needs->found, span_of_text(dependency->name)) = arena_strdup(arena, dependency->path);
    table_add(arena, &needs->brought, real_path(arena, dependency->path));
    if (root->dynamic.is_program)
        table_add(arena, &needs->of_programs, span_of_text(dependency->name));
}

const char *needs_next(struct needs *needs, const struct needer **needer)
{
    for (; needs->next_root < needs->roots.count; needs->next_root++, needs->next_dependency = 0) {
        const struct root *root = &needs->roots.items[needs->next_root];

        while (root->file->origin && needs->next_dependency < root->closure.dependencies.count) {
            const struct dependency *dependency = &root->closure.dependencies.items[needs->next_dependency++];

            if (dependency->fitness == LIBRARY_FITS) {
                note_resolved(needs, root->file, dependency);
                *needer = dependency->needer;
                return dependency->path;
            }
        }
    }
    return NULL;
}

static void note_environment(struct needs *needs)
{
    char *roots[] = {arena_strdup(needs->e->arena, needs->environment), NULL};
    FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);

    for (const FTSENT *entry; tree && (entry = fts_read(tree));)
        needs_note_file(needs, entry->fts_path);
    if (tree)
        fts_close(tree);
}

static bool serves_as(struct needs *needs, const char *path, const char *name)
{
    return library_fitness(library_read(needs->e->arena, &needs->files, path), name) == LIBRARY_FITS;
}

/* A dangling link, an empty file, or a library for another processor is not one. */
static const char *find_library(struct needs *needs, const text_list *paths, const char *name, bool whole)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *base = path_base_name(paths->items[i]);

        if ((whole ? text_equal(base, name) : text_starts_with(base, name)) &&
            (paths == &needs->packed || serves_as(needs, paths->items[i], base)))
            return paths->items[i];
    }
    return NULL;
}

static struct missing *look_elsewhere(struct needs *needs, const struct dependency *dependency)
{
    const char *name = dependency->name, *prefix = cuda_prefix(name);
    const text_list similar = prefix ? loader_find_similar(needs->e, dependency->needer, prefix) : (text_list){0};
    const text_list *places[] = {&needs->present, &needs->packed, &similar};
    struct missing *missing = ARENA_NEW(needs->e->arena, struct missing, 1);

    *missing = (struct missing){name, .unreached = find_library(needs, &needs->present, name, true)};
    if (!missing->unreached)
        missing->unreached = table_get(&needs->found, span_of_text(name));
    missing->at_hand =
        missing->unreached || (!dependency->needer->origin && find_library(needs, &needs->packed, name, true));
    if (!missing->unreached)
        missing->unreached = find_library(needs, &similar, name, true);
    for (size_t i = 0; prefix && !missing->other && i < COUNT_OF(places); i++)
        missing->other = find_library(needs, places[i], prefix, false);
    return missing;
}

/* A library is loaded by something, which may have what it lacks. Nothing helps a program. */
static bool is_supplied(struct needs *needs, const struct needer *root, const struct missing *missing)
{
    struct arena *arena = needs->e->arena;

    if (!root->origin)
        return missing->at_hand;
    if (root->dynamic.is_program || !missing->at_hand)
        return false;
    return needs->of_python || table_get(&needs->of_programs, span_of_text(missing->name)) ||
           table_get(&needs->brought, real_path(arena, root->path)) ||
           serves_as(needs, path_join(arena, root->origin, missing->name), missing->name);
}

/* False if it may well be optional, come with something else, or have nothing to do with the GPU. */
static bool matters(const struct needs *needs, const struct root *root, const struct missing *missing)
{
    /* A wheel is yet to be installed, so only a machine with another CUDA in place of its own speaks against it. */
    if (!root->file->origin)
        return missing->other && !missing->unreached && !needs->wheel_brings_cuda;
    if (!root->file->dynamic.is_program)
        return missing->other || runtime_major(missing->name);
    /* The programs inside Python's packages are mostly their tests and tools. */
    return cuda_prefix(missing->name) || (!strstr(root->file->origin, "-packages/") &&
                                          (root->embeds_runtime || root->closure.uses_cuda || missing->at_hand));
}

static const char *how_to_get(struct arena *arena, const char *name)
{
    const unsigned major = runtime_major(name);

    if (!major)
        return arena_printf(arena,
                            "install %s and put its directory in LD_LIBRARY_PATH, or take a build that was made "
                            "for the libraries that you have",
                            name);
    return arena_printf(arena,
                        "take a build for the CUDA version that you have, or install CUDA %u's runtime (pip install "
                        "%s) and put the directory of its %s in LD_LIBRARY_PATH; a link to another version will not do",
                        major,
                        major < 13 ? arena_printf(arena, "nvidia-cuda-runtime-cu%u", major)
                                   : arena_printf(arena, "'nvidia-cuda-runtime==%u.*'", major),
                        name);
}

static const char *what_is_wrong(struct arena *arena, const struct missing *missing)
{
    const struct dependency *failing = missing->failing;

    if (failing->fitness == LIBRARY_BROKEN)
        return arena_printf(arena, "%s is found as %s, which is not a library", missing->name, failing->path);
    if (failing->fitness == LIBRARY_OF_ANOTHER_VERSION)
        return arena_printf(arena, "%s is found as %s, which is really %s", missing->name, failing->path,
                            failing->soname);
    if (missing->other && !missing->unreached)
        return arena_printf(arena, "%s is not found, only %s, of another CUDA version", missing->name, missing->other);
    return arena_printf(arena, "%s is not found", missing->name);
}

static void report_failure(struct examination *e, const struct missing *missing)
{
    const char *in_the_way = missing->failing->path;
    const char *remedy = missing->unreached ? arena_printf(e->arena, "put %s in LD_LIBRARY_PATH",
                                                           path_directory(e->arena, missing->unreached))
                                            : how_to_get(e->arena, missing->name);

    give_finding(
        e, &(struct full_finding){FINDING_PROBLEM, cuda_prefix(missing->name) ? "missing-runtime" : "missing-library",
                                  arena_printf(e->arena, "%s; it is needed by %s", what_is_wrong(e->arena, missing),
                                               text_join(e->arena, &missing->needers, NEEDERS_LISTED)),
                                  in_the_way ? arena_printf(e->arena, "remove %s, and %s", in_the_way, remedy) : remedy,
                                  .file = missing->failing->needer->path});
}

static void weigh(struct needs *needs, const struct root *root, const struct dependency *dependency, bool strictly,
                  struct missing *missing)
{
    if (is_supplied(needs, root->file, missing))
        return;
    if (!strictly && !matters(needs, root, missing)) {
        missing->doubtful = missing->doubtful ? missing->doubtful : dependency;
        return;
    }
    missing->failing = missing->failing ? missing->failing : dependency;
    if (!text_is_among(dependency->needer->path, &missing->needers))
        LIST_PUSH(needs->e->arena, missing->needers, dependency->needer->path);
}

typedef LIST(struct missing *) missing_list;

static missing_list gather_missing(struct needs *needs, bool strictly)
{
    struct arena *arena = needs->e->arena;
    struct table by_name = {0};
    missing_list all = {0};

    for (size_t i = 0; i < needs->roots.count; i++) {
        const struct root *root = &needs->roots.items[i];

        for (size_t j = 0; j < root->closure.dependencies.count; j++) {
            const struct dependency *dependency = &root->closure.dependencies.items[j];

            if (dependency->fitness == LIBRARY_FITS)
                continue;
            if (!all.count && needs->environment)
                note_environment(needs);

            struct missing **slot = (struct missing **)table_slot(arena, &by_name, span_of_text(dependency->name));
            if (!*slot) {
                *slot = look_elsewhere(needs, dependency);
                LIST_PUSH(arena, all, *slot);
            }
            weigh(needs, root, dependency, strictly, *slot);
        }
    }
    return all;
}

void needs_report(struct needs *needs, bool strictly)
{
    struct examination *e = needs->e;
    const missing_list all = gather_missing(needs, strictly);
    text_list optional = {0};
    bool on_disk = false;

    for (size_t i = 0; i < all.count; i++) {
        const struct missing *missing = all.items[i];

        if (missing->failing) {
            report_failure(e, missing);
        } else if (missing->doubtful) {
            LIST_PUSH(e->arena, optional, missing->name);
            on_disk |= missing->doubtful->needer->origin != NULL;
        }
    }
    if (optional.count)
        finding(e, FINDING_NOTE, "unresolved-libraries", "needed but not found here, and so not searched: %s; %s",
                text_join(e->arena, &optional, e->findings.value ? SIZE_MAX : NAMES_LISTED),
                on_disk ? "what needs them loads only if the program has loaded them first"
                        : "the wheel's requirements may bring them");
    runtime_report(e, &needs->late);
}

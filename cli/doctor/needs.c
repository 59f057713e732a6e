#include "doctor/needs.h"

#include "base/file.h"
#include "doctor/chips.h"

#include <fts.h>
#include <stdlib.h>

#define RUNTIME "libcudart.so."
#define NAMES_LISTED 6

struct missing {
    const char *name;
    const struct needer *first;
    text_list needers;
};

void needs_add(struct needs *needs, const struct needer *needer)
{
    LIST_PUSH(needs->e->arena, needs->needers, needer);
    if (needer->dynamic.soname && needer->parent)
        table_add(needs->e->arena, &needs->found, span_of_text(needer->dynamic.soname));
}

void needs_note_file(struct needs *needs, const char *path)
{
    if (strstr(path_base_name(path), ".so"))
        LIST_PUSH(needs->e->arena, needs->present, arena_strdup(needs->e->arena, path));
}

static void add_missing(struct needs *needs, const struct needer *needer, const char *name)
{
    struct arena *arena = needs->e->arena;
    struct missing **slot = (struct missing **)table_slot(arena, &needs->missing_by_name, span_of_text(name));

    if (!*slot) {
        *slot = ARENA_NEW(arena, struct missing, 1);
        **slot = (struct missing){name, .first = needer};
        LIST_PUSH(arena, needs->missing, *slot);
    }
    LIST_PUSH(arena, (*slot)->needers, needer->path);
}

const char *needs_next(struct needs *needs, const struct needer **needer)
{
    for (; needs->next_needer < needs->needers.count; needs->next_needer++, needs->next_name = 0) {
        *needer = needs->needers.items[needs->next_needer];
        while (needs->next_name < (*needer)->dynamic.needed.count) {
            const char *name = (*needer)->dynamic.needed.items[needs->next_name++];

            /* The driver is the machine's, and has its own findings. */
            if (text_equal(name, "libcuda.so.1") || table_get(&needs->found, span_of_text(name)))
                continue;

            const char *path = loader_find(needs->e, *needer, name);
            if (path) {
                table_add(needs->e->arena, &needs->found, span_of_text(name));
                return path;
            }
            add_missing(needs, *needer, name);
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

/* "libcublas.so." for libcublas.so.12. NULL unless it is one of the libraries that go with a release of CUDA. */
static const char *cuda_prefix(struct arena *arena, const char *name)
{
    static const char *const libraries[] = {"cudart",   "cublas",   "cublasLt", "cufft",     "curand", "nvrtc",
                                            "cusolver", "cusparse", "cupti",    "nvJitLink", "cudnn"};

    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        const char *prefix = arena_printf(arena, "lib%s.so.", libraries[i]);

        if (text_starts_with(name, prefix))
            return prefix;
    }
    return NULL;
}

static const char *find_named(const text_list *paths, const char *name, bool whole)
{
    for (size_t i = 0; i < paths->count; i++)
        if (whole ? text_equal(path_base_name(paths->items[i]), name)
                  : text_starts_with(path_base_name(paths->items[i]), name))
            return paths->items[i];
    return NULL;
}

static unsigned runtime_major(const char *name)
{
    return text_starts_with(name, RUNTIME) ? (unsigned)strtoul(name + strlen(RUNTIME), NULL, 10) : 0;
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

/* False if it may well be optional, or come with something else. */
static bool report_missing(struct needs *needs, const struct missing *missing, bool strictly)
{
    struct arena *arena = needs->e->arena;
    const char *prefix = cuda_prefix(arena, missing->name);
    const text_list similar = prefix ? loader_find_similar(needs->e, missing->first, prefix) : (text_list){0};
    const char *unreached = find_named(&needs->present, missing->name, true), *other = NULL;

    unreached = unreached ? unreached : find_named(&similar, missing->name, true);
    if (prefix && !(other = find_named(&needs->present, prefix, false)))
        other = find_named(&similar, prefix, false);

    /* A wheel is yet to be installed, so only a machine with another CUDA in place of its own speaks against it. */
    const bool matters = missing->first->origin ? other || runtime_major(missing->name)
                                                : other && !unreached && !needs->wheel_brings_cuda;
    if (!strictly && !matters)
        return false;
    give_finding(
        needs->e,
        &(struct full_finding){
            FINDING_PROBLEM, prefix ? "missing-runtime" : "missing-library",
            arena_printf(arena, "%s is not found%s; it is needed by %s", missing->name,
                         other && !unreached ? arena_printf(arena, ", only %s, of another CUDA version", other) : "",
                         text_join(arena, &missing->needers, 3)),
            unreached ? arena_printf(arena, "put %s in LD_LIBRARY_PATH", path_directory(arena, unreached))
                      : how_to_get(arena, missing->name),
            .file = missing->first->path});
    return true;
}

static void report_newer_runtime(struct needs *needs, const struct needer *needer)
{
    const unsigned driver = needs->e->driver_version;

    for (size_t i = 0; driver && i < needer->dynamic.needed.count; i++) {
        const char *name = needer->dynamic.needed.items[i];

        if (runtime_major(name) > driver / 10)
            finding(needs->e, FINDING_PROBLEM, "driver-too-old",
                    "%s is needed, and it does not start on a driver for CUDA " VERSION_FORMAT
                    "; update the driver, or take a build for CUDA %u",
                    name, VERSION_PARTS(driver), driver / 10);
    }
}

void needs_report(struct needs *needs, bool strictly)
{
    text_list optional = {0};

    if (needs->missing.count && needs->environment)
        note_environment(needs);
    for (size_t i = 0; i < needs->missing.count; i++) {
        const struct missing *missing = needs->missing.items[i];
        const bool at_hand =
            table_get(&needs->found, span_of_text(missing->name)) || find_named(&needs->present, missing->name, true);

        if ((strictly || !at_hand) && !report_missing(needs, missing, strictly))
            LIST_PUSH(needs->e->arena, optional, missing->name);
    }
    if (optional.count)
        finding(
            needs->e, FINDING_NOTE, "unresolved-libraries", "needed but not found here, and so not searched: %s; %s",
            text_join(needs->e->arena, &optional, needs->e->findings.value ? SIZE_MAX : NAMES_LISTED),
            needs->missing.items[0]->first->origin ? "what needs them loads only if the program has loaded them first"
                                                   : "the wheel's requirements may bring them");
    for (size_t i = 0; i < needs->needers.count; i++)
        report_newer_runtime(needs, needs->needers.items[i]);
}

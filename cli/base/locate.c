#include "base/buffer.h"
#include "base/file.h"
#include "base/tools.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static const char *find_in_directory(struct arena *arena, const char *directory, const char *name)
{
    const char *candidate = path_join(arena, directory, name);

    return is_program(candidate) ? candidate : NULL;
}

static const char *escaped_for_glob(struct arena *arena, const char *path)
{
    struct buffer pattern = {0};

    for (const char *letter = path; *letter; letter++)
        buffer_printf(arena, &pattern, "%s%c", strchr("*?[\\", *letter) ? "\\" : "", *letter);
    return buffer_text(arena, &pattern);
}

/* Among NVIDIA's wheels in the Python environment whose commands are in `bin`. They put nothing on PATH. */
static const char *find_in_wheels(struct arena *arena, const char *bin, const char *name)
{
    /* The first is the layout of `pip install --target`. */
    static const char *const sites[] = {".", "lib*/python3*/*-packages"};
    const char *prefix = escaped_for_glob(arena, bin), *found = NULL;

    for (size_t i = 0; !found && i < COUNT_OF(sites); i++) {
        glob_t places = {0};

        glob(arena_printf(arena, "%s/../%s/nvidia/*/bin", prefix, sites[i]), 0, NULL, &places);
        for (size_t k = 0; !found && k < places.gl_pathc; k++) {
            const char *place = path_resolve(arena, places.gl_pathv[k]);

            found = place ? find_in_directory(arena, place, name) : NULL;
        }
        globfree(&places);
    }
    return found;
}

static const char *find_along_path(struct arena *arena, const char *name,
                                   const char *(*find)(struct arena *, const char *directory, const char *name))
{
    const char *path = getenv("PATH"), *found = NULL;
    char *rest = arena_strdup(arena, path ? path : "");

    for (const char *directory; !found && (directory = strsep(&rest, ":"));)
        found = directory[0] ? find(arena, directory, name) : NULL;
    return found;
}

static const char *own_directory(struct arena *arena)
{
    const char *command = path_resolve(arena, "/proc/self/exe");

    return command ? path_directory(arena, command) : NULL;
}

const char *tool_find(struct arena *arena, const char *name)
{
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? name : NULL;

    const char *home = getenv("CUDA_HOME"), *here = own_directory(arena);
    const char *found = find_along_path(arena, name, find_in_directory);
    const bool has_home = home && home[0];

    if (!found && has_home)
        found = find_in_directory(arena, path_join(arena, home, "bin"), name);
    if (!found && here)
        found = find_in_wheels(arena, here, name);
    if (!found && !has_home)
        found = find_in_directory(arena, "/usr/local/cuda/bin", name);
    return found ? found : find_along_path(arena, name, find_in_wheels);
}

const char *find_shim(struct arena *arena, struct error *err)
{
    /* A wheel uses libexec, because `pip install --target` drops what is under lib. */
    static const char *const places[] = {".", "../libexec/cubinshim", "../lib", "../lib64", ("../lib/" HOST_TRIPLET)};
    const char *here = own_directory(arena), *shim = NULL;

    for (size_t i = 0; here && !shim && i < COUNT_OF(places); i++)
        shim = path_resolve(arena, arena_printf(arena, "%s/%s/libcubinshim.so", here, places[i]));
    if (!shim)
        error_set(err, ERROR_INVALID,
                  "libcubinshim.so is neither beside this command nor in ../lib or ../libexec; install it again");
    return shim;
}

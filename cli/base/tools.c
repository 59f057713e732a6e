#include "base/tools.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

/* A compiler can take gigabytes. */
#define MOST_TOOLS_AT_ONCE 6u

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

/* Among NVIDIA's wheels in the Python environment whose commands are in `bin`. They put nothing on PATH. */
static const char *find_in_wheels(struct arena *arena, const char *bin, const char *name)
{
    /* The first is the layout of `pip install --target`. */
    static const char *const sites[] = {".", "lib*/python3*/*-packages"};
    struct buffer prefix = {0};
    const char *found = NULL;

    for (const char *letter = bin; *letter; letter++)
        buffer_printf(arena, &prefix, "%s%c", strchr("*?[\\", *letter) ? "\\" : "", *letter);
    for (size_t i = 0; !found && i < COUNT_OF(sites); i++) {
        glob_t places = {0};

        glob(arena_printf(arena, "%s/../%s/nvidia/*/bin", buffer_text(arena, &prefix), sites[i]), 0, NULL, &places);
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

void arguments_add(struct arena *arena, text_list *list, const char *const *words)
{
    for (; *words; words++)
        LIST_PUSH(arena, *list, *words);
}

struct tool {
    struct arena *arena;
    pid_t child; /* 0 once it has ended */
    int output, status;
    const char *failure; /* why it did not start */
};

static struct tool *running[MOST_TOOLS_AT_ONCE];
static size_t running_count;

static void wait_for(struct tool *tool)
{
    size_t kept = 0;

    if (tool->child)
        TEMP_FAILURE_RETRY(waitpid(tool->child, &tool->status, 0));
    tool->child = 0;
    for (size_t i = 0; i < running_count; i++)
        if (running[i] != tool)
            running[kept++] = running[i];
    running_count = kept;
}

static void release_tool(void *object)
{
    struct tool *tool = object;

    wait_for(tool);
    close(tool->output);
}

struct tool *tool_start(struct arena *arena, const text_list *arguments, const char *directory)
{
    char **argv =
        memcpy(ARENA_NEW(arena, char *, arguments->count + 1), arguments->items, arguments->count * sizeof *argv);
    struct tool *tool = arena_defer(arena, release_tool, sizeof *tool);
    posix_spawn_file_actions_t actions;

    /* If our parent left it ignored, neither we nor the tool could learn how a child ended. */
    signal(SIGCHLD, SIG_DFL);
    if (running_count && running_count >= min64((size_t)get_nprocs(), MOST_TOOLS_AT_ONCE))
        wait_for(running[0]);
    *tool = (struct tool){arena, .output = memfd_create("output", MFD_CLOEXEC), .status = -1};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, tool->output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, tool->output, STDERR_FILENO);
    if (directory)
        posix_spawn_file_actions_addchdir_np(&actions, directory);
    const int failure = tool->output < 0 ? errno : posix_spawn(&tool->child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        tool->failure = arena_printf(arena, "%s: %s\n", argv[0], strerror(failure));
    else
        running[running_count++] = tool;
    return tool;
}

bool tool_finish(struct tool *tool, const char **output)
{
    struct buffer text = {0};
    uint8_t piece[16384];

    wait_for(tool);
    for (ssize_t got; (got = pread(tool->output, piece, sizeof piece, (off_t)text.size)) > 0;)
        buffer_append(tool->arena, &text, span_of(piece, (size_t)got));
    close(tool->output);
    tool->output = -1;
    *output = tool->failure ? tool->failure : buffer_text(tool->arena, &text);
    return tool->status == 0;
}

bool tool_run(struct arena *arena, const text_list *arguments, const char **output)
{
    return tool_finish(tool_start(arena, arguments, NULL), output);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    (void)status, (void)kind, (void)position;
    return remove(path);
}

static void remove_directory(void *object)
{
    const char *path = *(const char **)object;

    if (path)
        nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_directory(struct arena *arena, const char *parent, struct error *err)
{
    const char *temporary = getenv("TMPDIR");
    const char **path = arena_defer(arena, remove_directory, sizeof *path);

    parent = parent ? parent : temporary && temporary[0] ? temporary : "/tmp";
    *path = mkdtemp(arena_printf(arena, "%s/.cubinshim-XXXXXX", parent));
    if (!*path)
        error_set(err, ERROR_INVALID, "%s: %m", parent);
    return *path;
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

static void append_to_variable(struct arena *arena, const char *variable, const char *item)
{
    const char *old = getenv(variable);

    setenv(variable, old && old[0] ? arena_printf(arena, "%s:%s", old, item) : item, 1);
}

/* After what is there already, since a sanitizer's runtime insists on coming first. */
bool preload_shim(struct arena *arena, struct error *err)
{
    const char *shim = find_shim(arena, err);
    const char *old = getenv("LD_PRELOAD");
    char *rest = arena_strdup(arena, old ? old : "");

    if (!shim)
        return false;
    for (const char *item; (item = strsep(&rest, ": "));)
        if (text_equal(path_base_name(item), path_base_name(shim)))
            return true;
    if (strchr(shim, ':'))
        return invalid(err, "%s: the loader cannot preload from a path with a colon; move it", shim);
    if (strstr(shim, "$LIB") || strstr(shim, "$ORIGIN") || strstr(shim, "$PLATFORM") || strstr(shim, "${"))
        return invalid(err, "%s: the loader would take the `$` in this path for a variable; move it", shim);
    /* LD_PRELOAD is also split at spaces, and the library path is not. */
    if (strchr(shim, ' ')) {
        append_to_variable(arena, "LD_LIBRARY_PATH", path_directory(arena, shim));
        shim = path_base_name(shim);
    }
    append_to_variable(arena, "LD_PRELOAD", shim);
    return true;
}

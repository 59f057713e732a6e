#include "tools.h"

#include "base/buffer.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

const char *tool_find(struct arena *arena, const char *name)
{
    const char *path = getenv("PATH"), *home = getenv("CUDA_HOME");
    char *places = arena_printf(arena, "%s:%s/bin", path ? path : "", home && home[0] ? home : "/usr/local/cuda");
    struct stat status;

    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? name : NULL;
    for (const char *place; (place = strsep(&places, ":"));) {
        const char *candidate = path_join(arena, place, name);

        if (place[0] && stat(candidate, &status) == 0 && S_ISREG(status.st_mode) && access(candidate, X_OK) == 0)
            return candidate;
    }
    return NULL;
}

void arguments_add(struct arena *arena, text_list *list, const char *const *words)
{
    for (; *words; words++)
        LIST_PUSH(arena, *list, *words);
}

bool tool_run(struct arena *arena, const text_list *arguments, const char **output)
{
    char **argv =
        memcpy(ARENA_NEW(arena, char *, arguments->count + 1), arguments->items, arguments->count * sizeof *argv);
    posix_spawn_file_actions_t actions;
    struct buffer text = {0};
    uint8_t piece[16384];
    int ends[2], status = -1;
    pid_t child;

    if (pipe2(ends, O_CLOEXEC) != 0) {
        *output = arena_printf(arena, "%m\n");
        return false;
    }
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    const int failure = posix_spawn(&child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(ends[0], piece, sizeof piece))) > 0;)
        buffer_append(arena, &text, span_of(piece, (size_t)got));
    close(ends[0]);
    if (failure)
        buffer_printf(arena, &text, "%s: %s\n", argv[0], strerror(failure));
    else
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    *output = buffer_text(arena, &text);
    return status == 0;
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
    static const char *const places[] = {".", "../lib", "../lib64", ("../lib/" HOST_TRIPLET)};
    char command[PATH_MAX], shim[PATH_MAX];

    if (realpath("/proc/self/exe", command))
        for (size_t i = 0; i < COUNT_OF(places); i++)
            if (realpath(arena_printf(arena, "%s/%s/libcubinshim.so", path_directory(arena, command), places[i]), shim))
                return arena_strdup(arena, shim);
    error_set(err, ERROR_INVALID, "libcubinshim.so is neither beside this command nor in ../lib; install it again");
    return NULL;
}

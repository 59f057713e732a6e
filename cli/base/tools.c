#include "base/tools.h"

#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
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
#define MOST_OPEN_DIRECTORIES 8

void arguments_add(struct arena *arena, text_list *list, const char *const *words)
{
    for (; *words; words++)
        LIST_PUSH(arena, *list, *words);
}

struct tool {
    struct arena *arena;
    pid_t child;         /* 0 once it has ended */
    int output;          /* a file in memory that takes both its streams, so that it never waits for a reader */
    int status;          /* from waitpid(); -1 until then */
    const char *failure; /* why it did not start */
};

/* Oldest first. No lock guards them, so only one thread may start and finish tools. */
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
        nftw(path, remove_entry, MOST_OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS);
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

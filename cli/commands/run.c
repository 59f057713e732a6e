#include "base/command.h"
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "base/tools.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { FLAG_PATCH };
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static void append_to_variable(struct arena *arena, const char *variable, const char *item)
{
    const char *old = getenv(variable);

    setenv(variable, old && old[0] ? arena_printf(arena, "%s:%s", old, item) : item, 1);
}

/* After what is there already, since a sanitizer's runtime insists on coming first. */
static bool preload(struct arena *arena, const char *shim, struct error *err)
{
    const char *old = getenv("LD_PRELOAD");
    char *rest = arena_strdup(arena, old ? old : "");

    for (const char *item; (item = strsep(&rest, ": "));)
        if (text_equal(path_base_name(item), path_base_name(shim)))
            return true;
    if (strchr(shim, ':'))
        return invalid(err, "%s: the loader cannot preload from a path with a colon; move it", shim);
    /* LD_PRELOAD is also split at spaces, and the library path is not. */
    if (strchr(shim, ' ')) {
        append_to_variable(arena, "LD_LIBRARY_PATH", path_directory(arena, shim));
        shim = path_base_name(shim);
    }
    append_to_variable(arena, "LD_PRELOAD", shim);
    return true;
}

static bool export_settings(const struct invocation *call)
{
    const char *patch = flag_value(call, FLAG_PATCH);
    struct environment environment = command_environment(call);
    struct stat status;

    if (patch && call->settings[OPTION_DIR].count)
        return invalid(call->err, "give either --patch or --dir, not both");
    if (patch && stat(patch, &status) != 0)
        return invalid(call->err, "%s: %m", patch);
    if (patch)
        environment.variables[OPTION_DIR] = patch;
    /* Absolute, for children that start in another directory. */
    for (int id = 0; id < OPTIONS; id++) {
        const char *value = environment.variables[id];

        if (value)
            setenv(option_specs[id].variable,
                   option_specs[id].type == TYPE_PATH ? path_join(call->arena, environment.working_directory, value)
                                                      : value,
                   1);
    }
    return true;
}

static bool run(const struct invocation *call, int *status)
{
    const text_list *words = &call->operands;
    char **argv = memcpy(ARENA_NEW(call->arena, char *, words->count + 1), words->items, words->count * sizeof *argv);
    const char *shim = find_shim(call->arena, call->err);

    if (!shim || !export_settings(call) || !preload(call->arena, shim, call->err))
        return false;
    execvp(argv[0], argv);
    *status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    print_message("%s: %m", argv[0]);
    return true;
}

const struct command run_command = {
    .name = "run",
    .usage = "[options] -- PROGRAM [ARGUMENT...]",
    .summary = "Start a program under the shim",
    .details =
        "Each option overrides its variable and its key in the configuration. An existing LD_PRELOAD is kept, and the\n"
        "exit status and signals are the program's own.\n\n"
        "Examples:\n"
        "  cubinshim run --dump dump --profile -- ./app     what does it run, and for how long?\n"
        "  cubinshim run --patch fast.cubin -- ./app        run it with one replacement\n"
        "  cubinshim run --dir patches --ab -- ./app        is mine faster?\n",
    .flags = {{"patch", 0, "FILE", "a directory of this one file"}},
    .settings = ~0u,
    .rest = RUNS_A_PROGRAM,
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = run,
};

#include "base/command.h"
#include "base/file.h"
#include "base/output.h"
#include "base/tools.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { FLAG_PATCH };

/* The shim could only fail the loads, which a program may survive, and perhaps hours later. */
static bool check_strict_directory(const struct invocation *call, const struct environment *environment)
{
    const struct setting *settings = config_load(call->arena, environment)->settings.of;
    const char *directory = settings[OPTION_DIR].path;

    if (settings[OPTION_STRICT].number && directory && access(directory, F_OK) != 0)
        return invalid(call->err, "%s: %m", directory);
    return true;
}

static bool export_settings(const struct invocation *call)
{
    struct environment environment;

    if (!command_environment_with_patch(call, flag_value(call, FLAG_PATCH), &environment) ||
        !check_strict_directory(call, &environment))
        return false;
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

    if (!export_settings(call) || !preload_shim(call->arena, call->err))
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
        "  cubinshim run --dir patches --ab -- ./app        is mine faster?\n"
        "  cubinshim run --record records --record-kernels 'scale*' -- ./app\n",
    .flags = {{"patch", 0, "FILE", "a directory of this one file"}},
    .settings = ~0u,
    .rest = RUNS_A_PROGRAM,
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = run,
};

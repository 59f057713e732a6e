#include "base/command.h"
#include "base/output.h"
#include "base/text.h"
#include "base/tools.h"

#include <errno.h>

/* Each is defined by its file in commands/. */
extern const struct command try_command, replay_command, run_command, splice_command, build_command, inspect_command,
    diff_command, extract_command, check_command, unpack_command, pack_command, fix_symbols_command, report_command,
    doctor_command;

static const struct command *const commands[] = {
    &try_command,     &run_command,    &build_command,   &replay_command,      &splice_command,
    &inspect_command, &diff_command,   &extract_command, &check_command,       &report_command,
    &doctor_command,  &unpack_command, &pack_command,    &fix_symbols_command,
};

static void print_overview(FILE *stream)
{
    fputs("Usage: cubinshim COMMAND [options]\n\nChanges the GPU code of a CUDA program without rebuilding "
          "it.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-12s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  cubinshim try fast.cu -- ./app\n"
          "  cubinshim run --dump dump --profile -- ./app\n"
          "  cubinshim build fast.cu --against dump -o patches/fast.cubin\n"
          "  cubinshim run --dir patches --ab -- ./app\n\n"
          "`cubinshim COMMAND --help` says more, and `cubinshim --version` gives the version.\n"
          "`cubinshim --shim-path` prints the library to put in LD_PRELOAD.\n"
          "Exit status: 0 done, 1 refused or different, 2 bad usage or unreadable input.\n",
          stream);
}

static const struct command *find_command(struct arena *arena, const char *name, struct error *err)
{
    struct suggestion suggestion = {.word = name};

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (text_equal(commands[i]->name, name))
            return commands[i];
        suggestion_offer(&suggestion, span_of_text(commands[i]->name), commands[i]->name);
    }
    error_set(err, ERROR_INVALID, "unknown command " NAME_FORMAT "%s", name,
              suggestion.best ? suggestion_text(arena, &suggestion) : "; see `cubinshim --help`");
    return NULL;
}

struct program {
    int argc;
    char **argv;
    int status;
};

static bool dispatch(struct arena *arena, void *context, struct error *err)
{
    struct program *program = context;
    const char *word = program->argv[1];
    const bool asks_help = text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help");
    struct invocation call = {.arena = arena, .err = err};
    bool help = asks_help;

    if (text_equal(word, "--version") || text_equal(word, "-V")) {
        puts("cubinshim " CUBINSHIM_VERSION);
        return true;
    }
    if (text_equal(word, "--shim-path")) {
        const char *shim = find_shim(arena, err);

        if (shim && strpbrk(shim, " :"))
            print_message(
                "warning: LD_PRELOAD is split at spaces and colons, so it cannot hold this path; use `cubinshim run`");
        if (shim)
            puts(shim);
        return shim;
    }
    if (asks_help && program->argc == 2) {
        print_overview(stdout);
        return true;
    }
    if (!(call.command = find_command(arena, program->argv[1 + asks_help], err)))
        return false;
    if (!asks_help && command_parse(&call, program->argc - 1, program->argv + 1, &help))
        return call.command->run(&call, &program->status);
    if (help)
        command_print_help(arena, call.command);
    return help;
}

int main(int argc, char **argv)
{
    struct program program = {argc, argv, EXIT_DONE};
    struct error err;

    if (argc < 2) {
        print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    if (!arena_run_once(dispatch, &program, &err)) {
        print_message("%s", err.text);
        return err.code == ERROR_REFUSED ? EXIT_REFUSED : EXIT_BAD_INPUT;
    }
    /* A reader that has had enough is no error, even where SIGPIPE is ignored. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE) {
        print_message("the output could not be written: %m");
        return EXIT_BAD_INPUT;
    }
    return program.status;
}

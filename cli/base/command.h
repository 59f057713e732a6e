/* One table entry for each subcommand drives its options, its help and the shell's completion. */
#pragma once

#include "rules/snapshot.h"

enum exit_status { EXIT_DONE, EXIT_REFUSED, EXIT_BAD_INPUT, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

#define MOST_FLAGS 16

struct flag {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* NULL for a switch */
    const char *help;
};

extern const struct flag promise_flags[PROMISES];

/* A command line, parsed. */
struct invocation {
    struct arena *arena;
    const struct command *command;
    text_list operands;
    text_list passed_on;          /* after `--` */
    text_list values[MOST_FLAGS]; /* by the flag's position; a switch has "true" */
    text_list settings[OPTIONS];
    bool promised[PROMISES];
    struct error *err;
};

struct command {
    const char *name;
    const char *usage;
    const char *summary;
    const char *details; /* with examples */
    struct flag flags[MOST_FLAGS];
    unsigned settings; /* a bit for each option_id that it takes as a flag */
    bool takes_promises;
    enum {
        OPERANDS_ONLY,
        PASSES_ON_FLAGS, /* the words after `--` are for another tool, and go to `passed_on` */
        RUNS_A_PROGRAM,  /* our flags end at the first operand, since those after it are the program's */
    } rest;
    size_t fewest_operands, most_operands;
    /* On success it may still set `*status`, which starts as EXIT_DONE. */
    bool (*run)(const struct invocation *call, int *status);
};

/* The last value given, or NULL. */
static inline const char *flag_value(const struct invocation *call, int flag)
{
    return call->values[flag].count ? call->values[flag].items[call->values[flag].count - 1] : NULL;
}

/* Likewise, but an error if there is none. */
const char *flag_required(const struct invocation *call, int flag);

/* Parses a value such as sm_120. `arch->sm` is 0 if the flag was not given. */
bool flag_arch(const struct invocation *call, int flag, struct arch *arch);

/* Fails if `output`, the value of `flag`, is one of the inputs under any name. An input may be NULL. */
bool check_inputs_spared(const char *flag, const char *output, const char *const *inputs, size_t count,
                         struct error *err);

/* False with `*help` set if the user asked for help instead. */
bool command_parse(struct invocation *call, int argc, char **argv, bool *help);
void command_print_help(struct arena *arena, const struct command *command);

/* The environment's variables, overridden by the settings on the command line. */
struct environment command_environment(const struct invocation *call);

/* Likewise, with the file of --patch, which may be NULL, as the directory. */
bool command_environment_with_patch(const struct invocation *call, const char *patch, struct environment *environment);

/* The rules that the shim would have. It goes with the arena; NULL on failure. */
const struct snapshot *command_snapshot(const struct invocation *call, struct environment environment);

/* Likewise, but the configuration must be sound, and its directory must exist. */
const struct snapshot *command_replacements(const struct invocation *call, struct environment environment);

#include "base/command.h"

#include "base/file.h"
#include "base/output.h"
#include "base/text.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

/* What getopt_long() returns, besides the letters of flags. */
enum {
    CODE_OPERAND = 1,
    CODE_VALUE_MISSING = ':',
    CODE_FIRST_LONG_ONLY = 256, /* plus the place in the list of a flag that has no letter */
};

#define HELP_COLUMN 30

const struct flag promise_flags[PROMISES] = {
    {"exact-size", 0, NULL, "refuse a body of another length"},
    {"separate", 0, NULL, "the device functions' callers were compiled in other files"},
    {"same-captures", 0, NULL, "the edit left each lambda's captures and ordinal as they were"},
    {"independent", 0, NULL, "for live swap: each kernel works beside the others' originals"},
};

struct known_flag {
    struct flag flag;
    enum { OWN, SETTING, PROMISE, HELP } kind;
    int position; /* among those of its kind: in the command's flags, an option_id, or a promise */
};

typedef LIST(struct known_flag) flag_list;

static flag_list list_flags(struct arena *arena, const struct command *command)
{
    flag_list flags = {0};

    for (int i = 0; i < MOST_FLAGS && command->flags[i].name; i++)
        LIST_PUSH(arena, flags, (struct known_flag){command->flags[i], OWN, i});
    for (int i = 0; i < OPTIONS; i++)
        if (command->settings & 1u << i)
            LIST_PUSH(arena, flags,
                      (struct known_flag){
                          {option_specs[i].flag, 0, option_specs[i].argument, option_specs[i].help}, SETTING, i});
    for (int i = 0; command->takes_promises && i < PROMISES; i++)
        LIST_PUSH(arena, flags, (struct known_flag){promise_flags[i], PROMISE, i});
    LIST_PUSH(arena, flags, (struct known_flag){{"help", 'h', NULL, "show this"}, HELP, 0});
    return flags;
}

void command_print_help(struct arena *arena, const struct command *command)
{
    const flag_list flags = list_flags(arena, command);

    printf("Usage: cubinshim %s %s\n\n%s.\n\nOptions:\n", command->name, command->usage, command->summary);
    for (size_t i = 0; i < flags.count; i++) {
        const struct flag *flag = &flags.items[i].flag;
        const char *left =
            arena_printf(arena, "%s --%s %s", flag->letter ? arena_printf(arena, "-%c,", flag->letter) : "   ",
                         flag->name, flag->argument ? flag->argument : "");

        printf("  %-*s %s\n", HELP_COLUMN, left, flag->help);
    }
    printf("\n%s", command->details);
}

static bool bad_option(const struct invocation *call, const flag_list *flags, const char *word, bool lacks_value)
{
    const char *name = word + strspn(word, "-");
    struct suggestion suggestion = {.word = arena_text(call->arena, span_of(name, strcspn(name, "=")))};

    if (lacks_value)
        return invalid(call->err, NAME_FORMAT " needs a value", word);
    for (size_t i = 0; i < flags->count; i++)
        suggestion_offer(&suggestion, span_of_text(flags->items[i].flag.name),
                         arena_printf(call->arena, "--%s", flags->items[i].flag.name));

    const char *advice = arena_printf(call->arena, "; see `cubinshim %s --help`", call->command->name);
    if (suggestion.best)
        advice = suggestion_text(call->arena, &suggestion);
    else if (call->command->rest == PASSES_ON_FLAGS)
        advice = "; flags for the compiler go after --";
    return invalid(call->err, "unknown option " NAME_FORMAT "%s", word, advice);
}

static bool take_flag(struct invocation *call, const struct known_flag *known, const char *value)
{
    struct setting unused;

    if (known->kind == PROMISE)
        call->promised[known->position] = true;
    else if (known->kind == OWN)
        LIST_PUSH(call->arena, call->values[known->position], value);
    else
        LIST_PUSH(call->arena, call->settings[known->position], value);
    /* A setting is parsed here only so that a mistake in it is found at once, under the flag's name. */
    return known->kind != SETTING ||
           option_parse(call->arena, (enum option_id)known->position, value, ".", &unused, call->err) ||
           failed_in(call->err, "--%s", known->flag.name);
}

static bool check_operands(const struct invocation *call)
{
    const struct command *command = call->command;

    if (call->operands.count >= command->fewest_operands && call->operands.count <= command->most_operands)
        return true;
    return invalid(call->err, "too %s arguments; usage: cubinshim %s %s",
                   call->operands.count < command->fewest_operands ? "few" : "many", command->name, command->usage);
}

/* In the order of `flags`. */
static const struct option *long_options(struct arena *arena, const flag_list *flags)
{
    struct option *options = ARENA_NEW(arena, struct option, flags->count + 1);

    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->items[i].flag;

        options[i] = (struct option){flag->name, flag->argument ? required_argument : no_argument, NULL,
                                     flag->letter ? flag->letter : CODE_FIRST_LONG_ONLY + (int)i};
    }
    return options;
}

static const char *short_options(const struct invocation *call, const flag_list *flags)
{
    struct buffer letters = {0};

    /* "+" stops at the program's name, and "-" keeps operands in order, so that what follows `--` can be told apart. */
    buffer_printf(call->arena, &letters, call->command->rest == RUNS_A_PROGRAM ? "+:" : "-:");
    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->items[i].flag;

        if (flag->letter)
            buffer_printf(call->arena, &letters, "%c%s", flag->letter, flag->argument ? ":" : "");
    }
    return buffer_text(call->arena, &letters);
}

static const struct known_flag *flag_with_code(const flag_list *flags, const struct option *options, int code)
{
    for (size_t i = 0; i < flags->count; i++)
        if (options[i].val == code)
            return &flags->items[i];
    return NULL;
}

bool command_parse(struct invocation *call, int argc, char **argv, bool *help)
{
    const flag_list flags = list_flags(call->arena, call->command);
    const struct option *options = long_options(call->arena, &flags);
    const char *letters = short_options(call, &flags);

    for (int code, word = 1; (code = getopt_long(argc, argv, letters, options, NULL)) != -1; word = optind) {
        const struct known_flag *known = flag_with_code(&flags, options, code);

        if (code == CODE_OPERAND) {
            LIST_PUSH(call->arena, call->operands, optarg);
            continue;
        }
        if (!known)
            return bad_option(call, &flags, argv[word], code == CODE_VALUE_MISSING);
        *help = known->kind == HELP;
        if (*help || !take_flag(call, known, known->flag.argument ? optarg : "true"))
            return false;
    }

    text_list *rest = call->command->rest == PASSES_ON_FLAGS ? &call->passed_on : &call->operands;
    for (; optind < argc; optind++)
        LIST_PUSH(call->arena, *rest, argv[optind]);
    return check_operands(call);
}

const char *flag_required(const struct invocation *call, int flag)
{
    const struct flag *wanted = &call->command->flags[flag];

    if (!flag_value(call, flag))
        error_set(call->err, ERROR_INVALID, "--%s %s is needed; usage: cubinshim %s %s", wanted->name, wanted->argument,
                  call->command->name, call->command->usage);
    return flag_value(call, flag);
}

bool flag_arch(const struct invocation *call, int flag, struct arch *arch)
{
    const char *text = flag_value(call, flag);

    *arch = (struct arch){0};
    return !text || arch_parse(text, arch) ||
           invalid(call->err, "--%s " NAME_FORMAT " is not like sm_120", call->command->flags[flag].name, text);
}

bool check_inputs_spared(const char *flag, const char *output, const char *const *inputs, size_t count,
                         struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (inputs[i] && paths_are_one_file(inputs[i], output))
            return invalid(err, "%s %s would overwrite the input %s; name another file", flag, output, inputs[i]);
    return true;
}

struct environment command_environment(const struct invocation *call)
{
    char directory[PATH_MAX];
    struct environment environment =
        environment_read(call->arena, getenv, getcwd(directory, sizeof directory) ? directory : ".");

    for (int id = 0; id < OPTIONS; id++)
        if (call->settings[id].count)
            environment.variables[id] = call->settings[id].items[call->settings[id].count - 1];
    return environment;
}

bool command_environment_with_patch(const struct invocation *call, const char *patch, struct environment *environment)
{
    *environment = command_environment(call);
    if (!patch)
        return true;
    if (call->settings[OPTION_DIR].count)
        return invalid(call->err, "give either --patch or --dir, not both");
    environment->variables[OPTION_DIR] = patch;
    return access(patch, F_OK) == 0 || invalid(call->err, "%s: %m", patch);
}

static void release_snapshot(void *snapshot)
{
    snapshot_release(*(struct snapshot **)snapshot);
}

const struct snapshot *command_snapshot(const struct invocation *call, struct environment environment)
{
    struct snapshot **snapshot = arena_defer(call->arena, release_snapshot, sizeof(struct snapshot *));

    return *snapshot = snapshot_take(&environment, NULL, call->err);
}

const struct snapshot *command_replacements(const struct invocation *call, struct environment environment)
{
    const struct snapshot *snapshot = command_snapshot(call, environment);

    if (!snapshot)
        return NULL;
    if (snapshot->config->problem)
        error_set(call->err, ERROR_INVALID, "%s", snapshot->config->problem);
    else if (!snapshot->directory.path)
        error_set(call->err, ERROR_INVALID, "no directory of replacements is configured; give --dir or --config");
    else if (!snapshot->directory.exists)
        error_set(call->err, ERROR_INVALID, "%s: no such directory", snapshot->directory.path);
    else
        return snapshot;
    return NULL;
}

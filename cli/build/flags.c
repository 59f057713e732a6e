/* Settles the compiler's flags. A project may compile one file in several ways, and the target tells which it had. */
#include "base/file.h"
#include "base/output.h"
#include "build/build.h"
#include "build/compile_commands.h"

static bool open_toolchain(struct build *b, const char *nvcc, const struct project_command *command)
{
    const char *here = path_resolve(b->arena, ".");
    struct compiler_flags flags = command->flags;

    flags.project_debug = flags.debug;
    flags.debug = false;
    if (command->database)
        print_message("flags from %s", command->database);
    b->translator.tools = &b->tools;
    return compiler_flags_add(b->arena, &flags, &b->call->passed_on, here ? here : ".", b->err) &&
           toolchain_open(b->arena, nvcc, &flags, &b->tools, b->err);
}

/* A target that lies in one build directory was made by that one's commands. */
static project_command_list commands_near_target(const struct build *b, const project_command_list *commands)
{
    const char *target = path_resolve(b->arena, b->target.path);
    project_command_list near = {0};
    size_t longest = 0;

    for (size_t i = 0; target && i < commands->count; i++) {
        const char *place = path_resolve(b->arena, path_directory(b->arena, commands->items[i].database));
        const size_t length = place ? strlen(place) : 0;

        if (!place || !text_starts_with(target, place) || target[length] != '/' || length < longest)
            continue;
        near.count = length > longest ? 0 : near.count;
        longest = length;
        LIST_PUSH(b->arena, near, commands->items[i]);
    }
    return near.count ? near : *commands;
}

/* Compiles the original, or else the edit, and compares it with the target. NULL if those flags do not serve at all. */
static const struct job *try_command(const struct build *b, const char *nvcc, const struct project_command *command)
{
    struct build *trial = arena_copy(b->arena, span_of(b, sizeof *b));
    struct job *j = ARENA_NEW(b->arena, struct job, 1);
    build_site_list sites = {0};

    j->b = trial;
    trial->translator.original_only = b->original;
    if (!open_toolchain(trial, nvcc, command) || !build_find_sites(trial, &sites) ||
        !build_find_changes(j, &sites.items[0]))
        return NULL;
    return j;
}

/* NULL, with an error, if several fit alike and give different code. */
static const struct project_command *choose_command(struct build *b, const char *nvcc,
                                                    const project_command_list *commands)
{
    const struct project_command *chosen = commands->items, *rival = NULL;
    const struct job *best = NULL;

    for (size_t i = 0; commands->count > 1 && i < commands->count; i++) {
        const struct job *j = try_command(b, nvcc, &commands->items[i]);

        if (j && (!best || j->reproduced.same > best->reproduced.same)) {
            best = j;
            chosen = &commands->items[i];
            rival = NULL;
        } else if (j && j->reproduced.same == best->reproduced.same &&
                   !build_same_code(j->b, best->reference, j->reference)) {
            rival = &commands->items[i];
        }
        if (j && j->reproduced.same == j->reproduced.total)
            return &commands->items[i];
    }
    if (!rival)
        return chosen;
    error_set(b->err, ERROR_REFUSED,
              "%s and %s give different code, and the target does not show which made it; %sname one with "
              "--compile-commands, or give `--compile-commands none` and the flags after --",
              chosen->description, rival->description, b->original ? "" : "give --original, or ");
    return NULL;
}

bool build_open_toolchain(struct build *b, const char *nvcc, const char *database)
{
    project_command_list commands = {0};
    text_list sources = {0};

    if (b->original)
        LIST_PUSH(b->arena, sources, b->original);
    LIST_PUSH(b->arena, sources, b->source);
    if (!source_is_ptx(b->source) && !(database && text_equal(database, "none")) &&
        !compile_commands_read(b->arena, database, &sources, &commands, b->err))
        return false;
    if (!commands.count)
        return open_toolchain(b, nvcc, &(struct project_command){0});
    commands = commands_near_target(b, &commands);

    const struct project_command *command = choose_command(b, nvcc, &commands);
    return command && open_toolchain(b, nvcc, command);
}

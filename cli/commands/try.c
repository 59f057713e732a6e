#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "base/tools.h"
#include "build/source_flags.h"
#include "code/filter.h"
#include "replay/criteria.h"
#include "try/session.h"

#include <signal.h>
#include <sys/wait.h>

enum { FIRST_CRITERION = SOURCE_FLAG_COUNT, FLAG_OUTPUT = FIRST_CRITERION + CRITERIA, FLAG_JSON };

#define SIGNAL_STATUS 128

static text_list flags_to_hand_on(const struct invocation *call, int first, int count)
{
    text_list words = {0};

    for (int flag = first; flag < first + count; flag++)
        for (size_t i = 0; i < call->values[flag].count; i++)
            LIST_PUSH(
                call->arena, words,
                arena_printf(call->arena, "--%s=%s", call->command->flags[flag].name, call->values[flag].items[i]));
    return words;
}

/* No program's name starts with a dash, so such words are the compiler's, up to a second `--`. */
static bool split_rest(const struct invocation *call, struct try_request *request)
{
    const text_list *rest = &call->passed_on;
    size_t at = 0;

    if (rest->count && rest->items[0][0] == '-')
        while (at < rest->count && !text_equal(rest->items[at++], "--"))
            LIST_PUSH(call->arena, request->compiler_flags, rest->items[at - 1]);
    for (; at < rest->count; at++)
        LIST_PUSH(call->arena, request->program, rest->items[at]);
    return request->program.count ||
           invalid(call->err, "no program is given; usage: cubinshim try %s", call->command->usage);
}

static bool choose_output(const struct invocation *call, struct try_request *request)
{
    const char *source = call->operands.items[0], *name = path_base_name(source), *dot = strrchr(name, '.');
    const char *inputs[] = {source, flag_value(call, SOURCE_FLAG_ORIGINAL), request->program.items[0]};
    struct stat status;

    if (!(request->output = flag_value(call, FLAG_OUTPUT)))
        request->output = arena_printf(call->arena, "%.*s.pinned.cubin",
                                       (int)(dot > name ? (size_t)(dot - name) : strlen(name)), name);
    if (!check_inputs_spared("-o", request->output, inputs, COUNT_OF(inputs), call->err))
        return false;
    if (stat(request->output, &status) == 0 && S_ISDIR(status.st_mode))
        return invalid(call->err, "-o %s is a directory; name a file", request->output);
    return !inputs[1] || stat(inputs[1], &status) == 0 || invalid(call->err, "%s: %m", inputs[1]);
}

static bool read_request(const struct invocation *call, struct try_request *request)
{
    struct criteria criteria;
    struct own_shape shape = {0};
    struct arch arch;

    *request = (struct try_request){.build_flags = flags_to_hand_on(call, 0, SOURCE_FLAG_COUNT),
                                    .replay_flags = flags_to_hand_on(call, FIRST_CRITERION, CRITERIA),
                                    .json = flag_value(call, FLAG_JSON)};
    for (enum promise promise = 0; promise < PROMISES; promise++)
        if (call->promised[promise])
            LIST_PUSH(call->arena, request->build_flags,
                      arena_printf(call->arena, "--%s", promise_flags[promise].name));
    /* The jobs would find these mistakes too, but only once the program has started. */
    return split_rest(call, request) && choose_output(call, request) &&
           criteria_read(call, FIRST_CRITERION, &criteria) && flag_arch(call, SOURCE_FLAG_ARCH, &arch) &&
           source_flags_read_shape(call, &shape);
}

/* The shim matches mangled and bare names, and `build` more kinds. */
static const char *kernels_standing_in(const char *as)
{
    return strpbrk(as, ":<( ") || pattern_may_be_hash(as) ? "*" : as;
}

/* So that a shell sees the same end as that of a program which has had the signal. */
static int end_like(int wait_status)
{
    const int number = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - SIGNAL_STATUS;
    sigset_t only;

    if (number == SIGINT || number == SIGTERM || number == SIGHUP) {
        sigemptyset(&only);
        sigaddset(&only, number);
        raise(number);
        sigprocmask(SIG_UNBLOCK, &only, NULL);
    }
    return number > 0 ? SIGNAL_STATUS + number : WEXITSTATUS(wait_status);
}

static bool try(const struct invocation *call, int *status)
{
    struct watched_source source = {call->arena, .path = call->operands.items[0]};
    struct arena *temporary = arena_child(call->arena);
    const char *root, *as = flag_value(call, SOURCE_FLAG_AS);
    struct try_request request;
    struct workspace workspace = {.users = command_environment(call)};

    if (!read_request(call, &request) || !(workspace.kernels = source_survey(&source, call->err)))
        return false;
    workspace.kernels = as ? kernels_standing_in(as) : workspace.kernels;
    processes_block_signals();
    if (!(root = scratch_directory(temporary, NULL, call->err)) ||
        !workspace_make(call->arena, root, &workspace, call->err))
        return false;
    if (!processes_split(status)) {
        arena_release(temporary);
        *status = end_like(*status);
        return true;
    }
    if (!session_run(call->arena, &request, &source, &workspace, status, call->err))
        print_message("%s", call->err->text);
    *status = *status < 0 ? SIGNAL_STATUS - *status : *status;
    processes_end_all();
    return true;
}

const struct command try_command = {
    .name = "try",
    .usage = "SOURCE [options] [-- FLAGS...] -- PROGRAM [ARGUMENT...]",
    .summary = "Say whether a kernel is right and faster in a program, again at each save",
    .details =
        "SOURCE is CUDA, PTX or a cubin, and FLAGS are nvcc's. The program's launches are recorded, and the source is\n"
        "checked on those in another process. Only what was right runs in the program, which times it.\n"
        "The exit status is 0 if the last edit was right, and 1 if not.\n\n"
        "Examples:\n"
        "  cubinshim try fast.cu -- ./app\n"
        "  cubinshim try copy.cu --original app.cu --type f16 -- -O3 -Iinclude -- ./app input.txt\n",
    .flags = {SOURCE_FLAGS,
              CRITERIA_FLAGS,
              {"output", 'o', "OUT", "where a right edit goes, instead of NAME.pinned.cubin"},
              {"json", 0, NULL, "print each answer as a line of JSON"}},
    .settings = WORKSPACE_SETTINGS,
    .takes_promises = true,
    .rest = PASSES_ON_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = try,
};

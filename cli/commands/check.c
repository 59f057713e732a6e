#include "base/command.h"
#include "base/output.h"
#include "code/dry_run.h"

enum { FLAG_ARCH, FLAG_ALLOW_MISSES };

static bool read_devices(const struct invocation *call, id_list *devices)
{
    const text_list *given = &call->values[FLAG_ARCH];
    struct arch arch;

    for (size_t i = 0; i < given->count; i++) {
        if (!arch_parse(given->items[i], &arch))
            return invalid(call->err, "--arch " NAME_FORMAT " is not like sm_120", given->items[i]);
        LIST_PUSH(call->arena, *devices, arch.sm);
    }
    return true;
}

static bool check(const struct invocation *call, int *status)
{
    const struct snapshot *snapshot;
    id_list devices = {0};
    struct dry_run run;
    struct input input;

    if (!read_devices(call, &devices) || !(snapshot = command_replacements(call, command_environment(call))))
        return false;
    for (size_t i = 0; i < snapshot->warnings.count; i++)
        print_coloured(RED, "%s", snapshot->warnings.items[i]);
    dry_run_begin(&run, call->arena, snapshot, &devices);
    for (size_t i = 0; i < call->operands.count; i++)
        if (!input_open_running_code(call->arena, call->operands.items[i], &input, call->err) ||
            !dry_run_input(&run, &input, call->err))
            return false;
    if ((dry_run_report_misses(&run) && !flag_value(call, FLAG_ALLOW_MISSES)) || run.refused ||
        snapshot->warnings.count)
        *status = EXIT_REFUSED;
    return true;
}

const struct command check_command = {
    .name = "check",
    .usage = "FILE... [--dir DIR] [--config FILE] [--arch SM]...",
    .summary = "Say what the configuration would do to these files, without a GPU",
    .details = "It uses the same code as the load hook. The exit status is 0 only if every replacement applies.\n\n"
               "Examples:\n"
               "  cubinshim check ./app --dir patches\n"
               "  cubinshim check dump libcublas.so --config cubinshim.yaml --arch sm_121\n",
    .flags = {{"arch", 0, "SM", "as on a machine with this device"},
              {"allow-misses", 0, NULL, "do not fail for a file that matches nothing"}},
    .settings = 1u << OPTION_CONFIG | 1u << OPTION_DIR,
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = check,
};

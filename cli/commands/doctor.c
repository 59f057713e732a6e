#include "doctor/doctor.h"

#include "base/command.h"
#include "base/output.h"

enum { FLAG_ARCH, FLAG_DRIVER };

static bool doctor(const struct invocation *call, int *status)
{
    struct examination e = {.arena = call->arena};
    struct arch arch, version = {0};

    if (!flag_arch(call, FLAG_ARCH, &arch))
        return false;
    if (flag_value(call, FLAG_DRIVER) &&
        (!arch_parse(flag_value(call, FLAG_DRIVER), &version) || version.sm < 110 || version.suffix))
        return invalid(call->err, "--driver takes the CUDA version that nvidia-smi shows, such as 12.8");
    e.driver_version = flag_value(call, FLAG_DRIVER) ? version.sm : 0;
    if (arch.sm)
        LIST_PUSH(call->arena, e.devices, arch.sm);
    print_line("This machine");
    examine_machine(&e);
    examine_driver(&e, !call->operands.count && !arch.sm);
    print_line("Configuration");

    const struct snapshot *snapshot = command_snapshot(call, command_environment(call));
    if (!snapshot)
        return false;
    examine_configuration(&e, snapshot);
    for (size_t i = 0; i < call->operands.count; i++)
        if (!examine_file(&e, call->operands.items[i], call->err))
            return false;
    *status = e.problems ? EXIT_REFUSED : EXIT_DONE;
    return true;
}

const struct command doctor_command = {
    .name = "doctor",
    .usage = "[FILE...] [--arch SM] [--driver VERSION]",
    .summary = "Check this machine, and explain why a file would not load or a program not be hooked",
    .details = "The exit status is 1 if it finds a problem. Its output is meant to be pasted into a bug report.\n\n"
               "Examples:\n"
               "  cubinshim doctor ./app\n"
               "  cubinshim doctor kernel.cubin --arch sm_121\n",
    .flags = {{"arch", 0, "SM", "judge by this device instead of this machine's"},
              {"driver", 0, "VERSION", "judge by a driver for this CUDA version, such as 12.8"}},
    .settings = 1u << OPTION_CONFIG | 1u << OPTION_DIR,
    .most_operands = SIZE_MAX,
    .run = doctor,
};
